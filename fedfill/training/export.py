"""The `model/` folder: weights, and the JSON that says how to use them."""

from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError

from fedfill.errors import InputError
from fedfill.storage.run_folder import MODEL_FOLDER
from fedfill.storage.store import Store
from fedfill.training.classifier import Blueprint, Classifier, build_network

WEIGHTS_FILE = "model.safetensors"
BLUEPRINT_FILE = "model.json"


def save_model(classifier: Classifier, folder: Store) -> None:
    folder.write(WEIGHTS_FILE, safetensors.torch.save(classifier.weights()))
    folder.save(BLUEPRINT_FILE, classifier.blueprint)


def load_model(path: Path, device: torch.device) -> Classifier:
    """Load a model folder, or the one inside a run folder."""
    inside = path / MODEL_FOLDER
    folder = Store(inside if (inside / BLUEPRINT_FILE).exists() else path)
    if not folder.exists(BLUEPRINT_FILE):
        raise InputError(f"{path} holds no {BLUEPRINT_FILE}. Give a finished run's model folder.")
    blueprint = folder.load(BLUEPRINT_FILE, Blueprint)
    if ":" in blueprint.architecture:
        raise InputError(f"{path}: the architecture must be a model's name, not an address.")
    network = build_network(blueprint, pretrained=False)
    try:
        network.load_state_dict(safetensors.torch.load(folder.read(WEIGHTS_FILE)))
    except (SafetensorError, RuntimeError) as error:
        raise folder.damaged(WEIGHTS_FILE, error) from None
    return Classifier(blueprint, network.to(device), device)
