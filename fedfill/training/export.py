"""The `model/` folder: weights, and the JSON that says how to use them."""

import os
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError

from fedfill.errors import InputError
from fedfill.own_code import MODEL_CODE_VARIABLE
from fedfill.storage.run_folder import MODEL_FOLDER, PROMOTED_FOLDER, STINTS_FOLDER
from fedfill.storage.store import Store
from fedfill.training.blueprints import BLUEPRINTS, Plan
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.networks import build_network

WEIGHTS_FILE = "model.safetensors"
BLUEPRINT_FILE = "model.json"
PROMPT_FILE = "prompt.txt"  # in place of the weights, where the model is a text


def save_model(classifier: Classifier, folder: Store) -> None:
    folder.write(WEIGHTS_FILE, safetensors.torch.save(classifier.weights()))
    folder.save(BLUEPRINT_FILE, classifier.blueprint)


def save_like(model: Store, weights: Weights, folder: Store) -> None:
    """Store other weights for the network that is in `model`."""
    folder.write(WEIGHTS_FILE, safetensors.torch.save(weights))
    folder.write(BLUEPRINT_FILE, model.read_intact(BLUEPRINT_FILE))


def model_folder(path: str | Path) -> Store:
    """The folder itself, or a run's model. That of a scheduled run is the promoted one."""
    root = Store.at(path)
    scheduled = (root / STINTS_FOLDER).names()
    inside = root / (PROMOTED_FOLDER if scheduled else MODEL_FOLDER)
    folder = inside if inside.exists(BLUEPRINT_FILE) else root
    if not folder.exists(BLUEPRINT_FILE):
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
    network = build_network(blueprint, pretrained=False, code=os.environ.get(MODEL_CODE_VARIABLE))
    try:
        network.load_state_dict(safetensors.torch.load(folder.read(WEIGHTS_FILE)))
    except (SafetensorError, RuntimeError) as error:
        raise folder.damaged(WEIGHTS_FILE, error) from None
    return Classifier(blueprint, network.to(device), device)
