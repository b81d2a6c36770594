"""The `model/` folder: weights, and the JSON that says how to use them."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from pydantic import BaseModel

from fedfill.base.errors import InputError
from fedfill.runs import format_1
from fedfill.runs.run_folder import (
    BLUEPRINT_FILE,
    MODEL_FOLDER,
    PROMOTED_FOLDER,
    STINTS_FOLDER,
    WEIGHTS_DIGEST,
    WEIGHTS_FILE,
)
from fedfill.storage.seal import sealed_json
from fedfill.storage.store import DamagedError, Store
from fedfill.training.calibration import Calibration
from fedfill.training.classifier import Classifier, Weights


class _Calibrated(BaseModel):
    """What model.json has beside the blueprint."""

    calibration: Calibration | None = None


def save_model(classifier: Classifier, folder: Store) -> None:
    blueprint = classifier.blueprint.model_dump(mode="json")
    _save(blueprint, classifier.whole(), classifier.calibration, folder)


def save_like(
    model: Store,
    weights: Weights,
    classes: Sequence[str],
    calibration: Calibration | None,
    folder: Store,
) -> None:
    """Store other weights, for those classes, of the network that is in `model`."""
    blueprint = model.read_json(BLUEPRINT_FILE) | {"classes": [*classes]}
    frozen = safetensors.torch.load(intact_weights(model)) if "freezing" in blueprint else {}
    _save(blueprint, frozen | weights, calibration, folder)


def _save(
    blueprint: dict[str, Any], weights: Weights, calibration: Calibration | None, folder: Store
) -> None:
    # Other programs read the weights' file, so their digest goes beside it.
    folder.write(WEIGHTS_FILE, content := safetensors.torch.save(weights))
    about = blueprint | _Calibrated(calibration=calibration).model_dump(mode="json")
    digest = {WEIGHTS_DIGEST: hashlib.sha256(content).hexdigest()}
    folder.write(BLUEPRINT_FILE, sealed_json(about | digest))


def read_calibration(folder: Store) -> Calibration | None:
    return folder.load(BLUEPRINT_FILE, _Calibrated).calibration


def kept_calibration(classifier: Classifier, folder: Store) -> Calibration | None:
    """That of any model in the folder, if it has the same weights."""
    with suppress(DamagedError):
        if folder.exists(BLUEPRINT_FILE) and (kept := read_calibration(folder)):
            is_same = intact_weights(folder) == safetensors.torch.save(classifier.whole())
            return kept if is_same else None
    return None


def model_folder(path: str | Path) -> Store:
    """The folder itself, or a run's model. That of a scheduled run is the promoted one."""
    root = Store.at(path)
    scheduled = (root / STINTS_FOLDER).names()
    inside = root / (PROMOTED_FOLDER if scheduled else MODEL_FOLDER)
    folder = inside if inside.exists(BLUEPRINT_FILE) else root
    if not folder.exists(BLUEPRINT_FILE):
        for each in (inside, root):
            if each.exists(WEIGHTS_FILE):
                raise each.missing(BLUEPRINT_FILE)
        if scheduled:
            raise InputError(f"{path} has no promoted model yet. The latest is in {path}/model.")
        raise InputError(f"{path} holds no {BLUEPRINT_FILE}. Give a finished run's model folder.")
    return folder


def intact_weights(folder: Store) -> bytes:
    content = folder.read(WEIGHTS_FILE)
    if not (digest := folder.read_json(BLUEPRINT_FILE).get(WEIGHTS_DIGEST)):
        format_1.require_intact_model(folder)
    elif digest != hashlib.sha256(content).hexdigest():
        raise folder.damaged(WEIGHTS_FILE, f"It does not match its digest in {BLUEPRINT_FILE}.")
    return content
