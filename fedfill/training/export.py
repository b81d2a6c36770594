"""The `model/` folder: weights, and the JSON that says how to use them."""

import hashlib
import os
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from fedfill.errors import InputError
from fedfill.own_code import MODEL_CODE_VARIABLE
from fedfill.storage import run_folder
from fedfill.storage.damage import require_intact
from fedfill.storage.run_folder import (
    MODEL_FOLDER,
    PROMOTED_FOLDER,
    RUN_FILE,
    STINTS_FOLDER,
    WEIGHTS_DIGEST,
    RunFolder,
)
from fedfill.storage.seal import sealed_json
from fedfill.storage.store import Store
from fedfill.training.blueprints import BLUEPRINTS, Plan
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.networks import build_network

WEIGHTS_FILE, BLUEPRINT_FILE = run_folder.WEIGHTS_FILE, run_folder.BLUEPRINT_FILE
PROMPT_FILE = run_folder.PROMPT_FILE


def save_model(classifier: Classifier, folder: Store) -> None:
    _save(classifier.blueprint.model_dump(mode="json"), classifier.weights(), folder)


def save_like(model: Store, weights: Weights, folder: Store) -> None:
    """Store other weights for the network that is in `model`."""
    _save(model.read_json(BLUEPRINT_FILE), weights, folder)


def _save(blueprint: dict[str, Any], weights: Weights, folder: Store) -> None:
    # Other programs read the weights' file, so their digest goes beside it.
    folder.write(WEIGHTS_FILE, content := safetensors.torch.save(weights))
    digest = {WEIGHTS_DIGEST: hashlib.sha256(content).hexdigest()}
    folder.write(BLUEPRINT_FILE, sealed_json(blueprint | digest))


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


def load_model(path: str | Path, device: torch.device) -> Classifier:
    folder = model_folder(path)
    if folder.exists(PROMPT_FILE):
        raise InputError(
            f"{folder.url} holds a system prompt, not a classifier. To score it, run with"
            " --preset textgrad-initial and its text as fedtextgrad.prompt."
        )
    blueprint = folder.load(BLUEPRINT_FILE, BLUEPRINTS[folder.load(BLUEPRINT_FILE, Plan).kind])
    if blueprint.kind == "image-classifier" and ":" in blueprint.architecture:
        raise InputError(f"{path}: the architecture must be a model's name, not an address.")
    content = _intact_weights(folder)
    network = build_network(blueprint, pretrained=False, code=os.environ.get(MODEL_CODE_VARIABLE))
    try:
        network.load_state_dict(safetensors.torch.load(content))
    except (SafetensorError, RuntimeError) as error:
        raise folder.damaged(WEIGHTS_FILE, error) from None
    return Classifier(blueprint, network.to(device), device)


def _intact_weights(folder: Store) -> bytes:
    content, digest = (
        folder.read(WEIGHTS_FILE),
        folder.read_json(BLUEPRINT_FILE).get(WEIGHTS_DIGEST),
    )
    if digest and digest != hashlib.sha256(content).hexdigest():
        raise folder.damaged(WEIGHTS_FILE, f"It does not match its digest in {BLUEPRINT_FILE}.")
    # The first release kept digests only in the run's history.
    if not digest and (run := RunFolder(folder.url.rpartition("/")[0] or "/")).exists(RUN_FILE):
        require_intact(run, f"{folder.name}/")
    return content
