"""The networks that a blueprint can name."""

import math
from collections import OrderedDict
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from fedfill.errors import InputError, suggest
from fedfill.model_files import loading
from fedfill.own_code import MODEL_CODE_VARIABLE, blaming, own_function
from fedfill.settings.schema import SMALL_CNN
from fedfill.training.audio_network import SmallAudio
from fedfill.training.blueprints import AudioBlueprint, Blueprint, ClipBlueprint, ImageBlueprint
from fedfill.training.prompted_clip import PromptedClip

SMALL_CNN_WIDTHS = (3, 16, 32, 64)


class SmallCnn(nn.Module):
    def __init__(self, classes: int, image_size: int) -> None:
        super().__init__()
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        for index, (before, after) in enumerate(pairwise(SMALL_CNN_WIDTHS)):
            layers[f"conv{index}"] = nn.Conv2d(before, after, 3, stride=2, padding=1)
            layers[f"norm{index}"] = nn.BatchNorm2d(after)
            layers[f"relu{index}"] = nn.ReLU(inplace=True)
        self.features = nn.Sequential(layers)
        self.head = nn.Linear(SMALL_CNN_WIDTHS[-1] * math.ceil(image_size / 8) ** 2, classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(images).flatten(1))

    def get_classifier(self) -> nn.Module:
        """The name that timm's models give it."""
        return self.head


def build_network(blueprint: Blueprint, pretrained: bool, code: str | None = None) -> nn.Module:
    """`code` is this machine's import path for a user's own network."""
    if isinstance(blueprint, AudioBlueprint):
        return SmallAudio(len(blueprint.classes), blueprint.audio.mels)
    if isinstance(blueprint, ClipBlueprint):
        return PromptedClip(blueprint)
    if blueprint.own_code:
        network = _own_network(blueprint, code)
    elif blueprint.architecture == SMALL_CNN:
        network = SmallCnn(len(blueprint.classes), blueprint.image_size)
    else:
        network = _timm_network(blueprint, pretrained)
    if blueprint.group_norm:
        _use_group_norm(network)
    if takes_channels_last(blueprint):
        network.to(memory_format=torch.channels_last)
    return network


def takes_channels_last(blueprint: Blueprint) -> bool:
    """Pixels are stored so, and convolutions are quicker so. A user's own code may not bear it."""
    return blueprint.kind == "image-classifier" and not blueprint.own_code


def norm_groups(channels: int) -> int:
    return math.gcd(channels, 8)


def head_of(network: nn.Module) -> Any:
    """As the network names it, or else its last linear layer."""
    if hasattr(network, "get_classifier"):
        return network.get_classifier()  # type: ignore[operator]
    return next((m for m in reversed(list(network.modules())) if isinstance(m, nn.Linear)), network)


def _own_network(blueprint: ImageBlueprint, code: str | None) -> nn.Module:
    name, size, classes = blueprint.architecture, blueprint.image_size, len(blueprint.classes)
    if not code or code.partition(":")[2] != name:
        raise InputError(
            f"This model was built by a function called {name}. Say where that is on this machine:"
            f" {MODEL_CODE_VARIABLE}=MODULE:{name}, or at a site model_code in its policy."
        )
    build = own_function("model.code", code)
    with blaming("model.code", code), torch.no_grad():
        network = build(classes=classes, image_size=size)
        shape = tuple(network.eval()(torch.zeros(2, 3, size, size)).shape)
    if not isinstance(network, nn.Module) or shape != (2, classes):
        raise InputError(
            f"model.code must build a torch.nn.Module with {classes} logits per image."
        )
    return network


def _timm_network(blueprint: ImageBlueprint, pretrained: bool) -> nn.Module:
    import timm

    name, size = blueprint.architecture, blueprint.image_size
    if ":" not in name and not timm.is_model(name):
        nearest = suggest(name, [SMALL_CNN, *timm.list_models()])
        raise InputError(f"model.name: timm has no model {name}. {nearest}")
    with loading("model.name", name):
        options = {"pretrained": pretrained, "num_classes": len(blueprint.classes)}
        network = timm.create_model(name, **options)
        if network.pretrained_cfg.get("fixed_input_size"):
            network = timm.create_model(name, img_size=size, **options)
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{name} cannot take model.image_size = {size}: {error}") from None
    return network


def _use_group_norm(module: nn.Module) -> None:
    for name, child in module.named_children():
        if not isinstance(child, nn.BatchNorm2d):
            _use_group_norm(child)
            continue
        norm = nn.GroupNorm(norm_groups(child.num_features), child.num_features)
        norm.weight, norm.bias = child.weight, child.bias
        # timm folds the activation into some of its BatchNorm layers.
        activation = getattr(child, "act", None)
        setattr(module, name, norm if activation is None else nn.Sequential(norm, activation))
