"""An exported model as weights for a run's own network: to start from, or to compare with."""

import hashlib

import safetensors.torch
import torch
from safetensors import SafetensorError

from fedfill.base.errors import InputError
from fedfill.engine.run import Loaded
from fedfill.runs import usage
from fedfill.runs.models import intact_weights, model_folder
from fedfill.runs.origin import read_origin
from fedfill.runs.run_folder import BLUEPRINT_FILE, PROMPT_FILE, WEIGHTS_FILE
from fedfill.settings import Settings
from fedfill.storage.store import Store
from fedfill.training.blueprints import Blueprint
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.freezing import POSITIONS
from fedfill.training.refitting import Blank, refitted

SETTINGS = {
    "architecture": "model.name",
    "image_size": "model.image_size",
    "group_norm": "tuning.group_norm",
    "multi_label": "data.multi_label",
    "trains": "model.trains",
    "lora_rank": "model.lora_rank",
}


def start_of(settings: Settings) -> Store | None:
    if not (path := settings.model.start_from):
        return None
    try:
        return model_folder(path)
    except InputError as error:
        raise InputError(f"model.start_from: {error}", error.detail) from None


def starting_weights(run: Loaded) -> Weights:
    start = start_of(run.settings)
    return weights_of(start, run.classifier) if start else run.classifier.weights()


def checked_start(run: Loaded) -> dict[str, str]:
    """For the run's inputs, once the model is known to fit."""
    if not (start := start_of(run.settings)):
        return {}
    weights_of(start, run.classifier)
    return {"model to start from": _digest_of(start)}


def _digest_of(model: Store) -> str:
    return hashlib.sha256(intact_weights(model)).hexdigest()[:16]


def lineage_of(model: Store) -> dict[str, int]:
    """A model that names no run counts as one whose list is lost."""
    return origin.lineage if (origin := read_origin(model)) else {_digest_of(model): 0}


def inherit_lists(model: Store, folder: Store) -> None:
    """Of what it has used, if it still lies in its run's folder."""
    parent = model.url.rpartition("/")[0]
    for place in filter(None, (parent, parent.rpartition("/")[0])):
        if not model.s3 or place.count("/") > 2:  # a bucket is no run's folder
            usage.inherit(Store(place, model.s3), folder, lineage_of(model))


def reads_alike(model: Store, classifier: Classifier) -> bool:
    """If not, as at another image size, it would score worse here than it is."""
    own = classifier.blueprint
    return model.load(BLUEPRINT_FILE, type(own)).medium == own.medium


def classes_of(model: Store) -> tuple[str, ...]:
    return model.load(BLUEPRINT_FILE, Blueprint).classes


def weights_of(model: Store, classifier: Classifier, blank: Blank = torch.clone) -> Weights:
    """`blank` gives the rows of the classes that the model lacks."""
    if model.exists(PROMPT_FILE):
        raise InputError(f"{model.url} holds a system prompt, not a classifier.")
    try:
        theirs, ours = safetensors.torch.load(intact_weights(model)), classifier.whole()
    except SafetensorError as error:
        raise model.damaged(WEIGHTS_FILE, error) from None
    if _form(theirs, 1) == _form(ours, 1):
        theirs = refitted(theirs, classes_of(model), classifier, blank)
    if _form(theirs) != _form(ours):
        raise InputError(f"{model.url} is another network than this run's. {_needs(model)}")
    learnt = classifier.network.state_dict().keys()
    frozen = (name for name in ours.keys() - learnt if not name.endswith(POSITIONS))
    if not all(theirs[name].equal(ours[name]) for name in frozen):
        raise InputError(
            f"{model.url} has trained parts of the backbone that this run keeps as published."
            f" {_needs(model)}"
        )
    return {name: theirs[name] for name in learnt}


def _form(tensors: Weights, first_dimension: int = 0) -> dict[str, torch.Size]:
    return {name: tensor.shape[first_dimension:] for name, tensor in tensors.items()}


def _needs(model: Store) -> str:
    own = model.read_json(BLUEPRINT_FILE)
    own |= own.get("freezing") or {"trains": "all"}
    named = SETTINGS | ({"blocks": "model.blocks"} if own["trains"] == "blocks" else {})
    keys = (key for key in named if key in own and (key != "lora_rank" or own["trains"] == "lora"))
    return f"It was made with {', '.join(f'{named[key]}: {own[key]}' for key in keys)}."
