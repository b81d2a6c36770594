"""Keeping most of a backbone as it was published.

Frozen tensors become buffers that `state_dict` leaves out. So whatever trains, averages or sends a
model sees only those that learn, and needs to know nothing of the rest.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import dropwhile
from typing import Annotated, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import nn

from fedfill.base.errors import InputError
from fedfill.settings.model import Part
from fedfill.training.networks import head_of
from fedfill.training.objectives import THRESHOLDS

LORA_INPUT, LORA_OUTPUT = ".lora_A.", ".lora_B."  # in peft's names
POSITIONS = ("position_embeddings", "pos_embed")

Precision = Literal["float32", "bfloat16"]


class Freezing(BaseModel):
    model_config = ConfigDict(frozen=True)

    trains: Part
    blocks: Annotated[int, Field(ge=1)]
    lora_rank: Annotated[int, Field(ge=1, le=256)]
    precision: Precision = Field("float32", exclude_if=lambda name: name == "float32")
    digest: str = ""  # of the published weights, which each site must find the same


@dataclass(frozen=True)
class Backbone:
    frozen: frozenset[str]  # the names of those tensors
    # Of the other tensors, those that decide the features, before any training.
    published: Mapping[str, torch.Tensor]

    def tensors(self, network: nn.Module) -> dict[str, torch.Tensor]:
        return {name: each for name, each in network.named_buffers() if name in self.frozen}

    def is_as_published(self, network: nn.Module) -> bool:
        state = network.state_dict()
        return all(state[name].cpu().equal(each) for name, each in self.published.items())


def digest_of_backbone(network: nn.Module) -> str:
    """Without the positions, which are resampled to the images, and so vary with the CPU."""
    digest, head = hashlib.sha256(), head_name(network)
    for name, tensor in sorted(network.state_dict().items()):
        if not name.startswith(f"{head}.") and not name.endswith(POSITIONS):
            digest.update(tensor.contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]


def add_adapters(network: nn.Module, plan: Freezing) -> None:
    if plan.trains != "lora":
        return
    from peft import LoraConfig, inject_adapter_in_model

    targets = [
        name
        for prefix in _blocks(network)
        for name, layer in network.get_submodule(prefix).named_modules(prefix=prefix)
        if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)
    ]
    rank = plan.lora_rank
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=targets), network)


def freeze(network: nn.Module, plan: Freezing) -> Backbone:
    head, state = head_name(network), network.state_dict()
    answering = {name for name in state if name.startswith(f"{head}.") or name == THRESHOLDS}
    body = _trained_body(network, plan) - answering
    frozen = frozenset(state.keys() - body - answering)
    for name in frozen:
        path, _, leaf = name.rpartition(".")
        delattr(module := network.get_submodule(path), leaf)
        module.register_buffer(leaf, state[name], persistent=False)
        if leaf == "running_mean":  # or BatchNorm would look for its counter in every state
            module.track_running_stats = False  # type: ignore[assignment]
    network.requires_grad_()
    # An adapter's output starts at zero, whatever its random input.
    published = {name: state[name].clone() for name in body if LORA_INPUT not in name}
    return Backbone(frozen, published)


def _trained_body(network: nn.Module, plan: Freezing) -> set[str]:
    names = list(network.state_dict())
    if plan.trains == "lora":
        return {name for name in names if LORA_INPUT in name or LORA_OUTPUT in name}
    if plan.trains != "blocks":
        return set()
    if plan.blocks > len(blocks := list(_blocks(network))):
        raise InputError(f"model.blocks is {plan.blocks}, but the backbone has {len(blocks)}.")
    return set(dropwhile(lambda name: not name.startswith(f"{blocks[-plan.blocks]}."), names))


def _blocks(module: nn.Module, prefix: str = "") -> Iterator[str]:
    """The members of the outermost lists of layers, which is how both libraries keep them."""
    is_list = isinstance(module, nn.Sequential | nn.ModuleList)
    for name, child in module.named_children():
        if not is_list:
            yield from _blocks(child, f"{prefix}{name}.")
        elif any(child.children()):
            yield prefix + name


def head_name(network: nn.Module) -> str:
    if not isinstance(head := head_of(network), nn.Linear):
        raise InputError("model.trains needs a backbone that ends in one linear layer.")
    return next(name for name, module in network.named_modules() if module is head)
