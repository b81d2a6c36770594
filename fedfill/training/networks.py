"""The networks that a blueprint can name."""

import math
from typing import Any

import torch
from torch import nn

from fedfill.base.errors import InputError, suggest
from fedfill.base.model_files import loading
from fedfill.base.own_code import MODEL_CODE_VARIABLE, blaming, own_function
from fedfill.settings.model import SMALL_CNN


def norm_groups(channels: int) -> int:
    return math.gcd(channels, 8)


def head_of(network: nn.Module) -> Any:
    """As the network names it, or else its last linear layer."""
    if hasattr(network, "get_classifier"):
        return network.get_classifier()  # type: ignore[operator]
    return next((m for m in reversed(list(network.modules())) if isinstance(m, nn.Linear)), network)


def own_network(name: str, classes: int, size: int, code: str | None) -> nn.Module:
    if not code or code.partition(":")[2] != name:
        raise InputError(
            f"This model was built by a function called {name}. Say where that is on this machine:"
            f" {MODEL_CODE_VARIABLE}=MODULE:{name}, or at a site model_code in its policy."
        )
    build = own_function("model.code", code)
    with blaming("model.code", code), torch.no_grad():
        network = build(classes=classes, image_size=size)
        if is_module := isinstance(network, nn.Module):
            network.register_forward_hook(_only_logits)
        fits = is_module and network.eval()(torch.zeros(2, 3, size, size)).shape == (2, classes)
    if not fits:
        raise InputError(
            f"model.code must build a torch.nn.Module with {classes} logits per image."
        )
    return network


def _only_logits(network: nn.Module, images: object, output: Any) -> Any:
    """GoogLeNet and Inception add auxiliary outputs in training. transformers names its own."""
    return getattr(output, "logits", output[0] if isinstance(output, tuple) else output)


def timm_network(name: str, classes: int, size: int, pretrained: bool) -> nn.Module:
    import timm

    if ":" not in name and not timm.is_model(name):
        nearest = suggest(name, [SMALL_CNN, *timm.list_models()])
        raise InputError(f"model.name: timm has no model {name}. {nearest}")
    with loading("model.name", name):
        options = {"pretrained": pretrained, "num_classes": classes}
        network = timm.create_model(name, **options)
        if network.pretrained_cfg.get("fixed_input_size"):
            network = timm.create_model(name, img_size=size, **options)
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{name} cannot take model.image_size = {size}: {error}") from None
    return network


def use_group_norm(module: nn.Module) -> None:
    for name, child in module.named_children():
        if not isinstance(child, nn.BatchNorm2d):
            use_group_norm(child)
            continue
        norm = nn.GroupNorm(norm_groups(child.num_features), child.num_features)
        norm.weight, norm.bias = child.weight, child.bias
        # timm folds the activation into some of its BatchNorm layers.
        activation = getattr(child, "act", None)
        setattr(module, name, norm if activation is None else nn.Sequential(norm, activation))
