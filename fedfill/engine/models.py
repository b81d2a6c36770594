"""Exported models and their plug-ins, of any kind that an installed method brings."""

import os
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError

from fedfill.base.errors import InputError
from fedfill.base.own_code import MODEL_CODE_VARIABLE
from fedfill.engine.method import installed
from fedfill.engine.plug_ins import PlugIns
from fedfill.runs.models import intact_weights, model_folder, read_calibration, save_model
from fedfill.runs.run_folder import (
    BLUEPRINT_FILE,
    PLUG_INS_FOLDER,
    PLUG_INS_INDEX,
    PROMPT_FILE,
    WEIGHTS_FILE,
)
from fedfill.storage.store import Store
from fedfill.training.blueprints import BLUEPRINTS, Blueprint
from fedfill.training.classifier import Classifier


def blueprint_type(kind: str) -> type[Blueprint]:
    known: list[type[Blueprint]] = [*BLUEPRINTS, *(b for m in installed() for b in m.blueprints)]
    if not (found := [each for each in known if each.model_fields["kind"].default == kind]):
        raise InputError(f"No installed method makes models of the kind {kind}.")
    return found[0]


def load_model(path: str | Path, device: torch.device) -> Classifier:
    folder = model_folder(path)
    if folder.exists(PROMPT_FILE):
        advice = "".join(f" {each.scoring_advice}" for each in installed() if each.scoring_advice)
        raise InputError(f"{folder.url} holds a system prompt, not a classifier.{advice}")
    blueprint = folder.load(
        BLUEPRINT_FILE, blueprint_type(folder.load(BLUEPRINT_FILE, Blueprint).kind)
    )
    if blueprint.kind == "image-classifier" and ":" in blueprint.architecture:
        raise InputError(f"{path}: the architecture must be a model's name, not an address.")
    content = intact_weights(folder)
    network = blueprint.build(code=os.environ.get(MODEL_CODE_VARIABLE))
    try:
        model = Classifier.exported(blueprint, network, safetensors.torch.load(content), device)
    except (SafetensorError, RuntimeError) as error:
        raise folder.damaged(WEIGHTS_FILE, error) from None
    return replace(model, calibration=read_calibration(folder))


def export_model(classifier: Classifier, folder: Store) -> None:
    """The plug-ins of the model that it replaces go with that."""
    save_model(classifier, folder)
    if has_plug_ins(folder) and (plug_ins := _plug_ins(folder, classifier)).stale:
        plug_ins.publish()


def has_plug_ins(folder: Store) -> bool:
    return (folder / PLUG_INS_FOLDER).exists(PLUG_INS_INDEX)


def open_plug_ins(folder: Store, backbone: Classifier) -> PlugIns:
    """Empty where the model has none yet."""
    if (plug_ins := _plug_ins(folder, backbone)).stale:
        raise InputError(
            f"The plug-ins in {folder.url} belong to another backbone. Repeat the run's command"
            " to train them anew, or pass --global."
        )
    return plug_ins


def _plug_ins(folder: Store, backbone: Classifier) -> PlugIns:
    if not (kinds := [each.plug_ins for each in installed() if each.plug_ins]):
        raise InputError("No installed method makes plug-ins.")
    return kinds[0](folder, backbone)
