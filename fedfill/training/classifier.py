"""A classifier together with the preprocessing that it expects."""

import copy
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fedfill.base.errors import InputError
from fedfill.base.hardware import on_cores
from fedfill.base.progress import track
from fedfill.base.seeds import derive_seed
from fedfill.data.feature_cache import Features, cached_features, count_missing
from fedfill.data.pixel_view import AnyPixels, Rows
from fedfill.settings.schema import Settings
from fedfill.settings.speed import SpeedSettings
from fedfill.training import acceleration
from fedfill.training.blueprints import Blueprint
from fedfill.training.calibration import Calibration
from fedfill.training.freezing import Backbone, add_adapters, digest_of_backbone, freeze, head_name
from fedfill.training.linear_layers import quicken
from fedfill.training.networks import head_of
from fedfill.training.objectives import THRESHOLDS, AnyOfLabels, Objective, OneOfClasses

Weights = dict[str, torch.Tensor]

EVALUATION_BATCH = 64
BACKBONE_BATCH = 8  # for each core, in whose cache it fits
TINY_IMAGE = 32 * 32  # pixels


def evaluation_batch(pixels: AnyPixels) -> int:
    """On tiny images the calls cost as much as the sums, so there are fewer of them."""
    return EVALUATION_BATCH * (4 if math.prod(pixels.shape[1:3]) <= TINY_IMAGE else 1)


@dataclass(frozen=True)
class Classifier:
    blueprint: Blueprint
    network: nn.Module
    device: torch.device
    speed: SpeedSettings = field(default_factory=SpeedSettings)
    backbone: Backbone | None = None  # where part of the network is frozen
    caches: bool = False  # the features of that backbone, while it is as published
    calibration: Calibration | None = None  # of these very weights

    @classmethod
    def initial(cls, blueprint: Blueprint, settings: Settings, device: torch.device) -> Self:
        """The model that a run starts from."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(derive_seed(settings.seed, "initial weights"))
            network = blueprint.build(settings.model.pretrained, settings.model.code)
            known = blueprint.settled(network)
            if plan := blueprint.freezing:
                known["freezing"] = plan.model_dump() | {"digest": digest_of_backbone(network)}
            blueprint = type(blueprint).model_validate(blueprint.model_dump() | known)
            return cls._for_a_run(blueprint, network, device, settings.speed)

    @classmethod
    def at_a_site(
        cls, blueprint: Blueprint, code: str | None, device: torch.device, speed: SpeedSettings
    ) -> Self:
        """Trained weights come with each request. Frozen ones never travel, so it loads those."""
        plan = blueprint.freezing
        network = blueprint.build(bool(plan), code)
        if plan and plan.digest != digest_of_backbone(network):
            raise InputError(f"This machine's {blueprint.architecture} is not the coordinator's.")
        return cls._for_a_run(blueprint, network, device, speed)

    @classmethod
    def exported(
        cls, blueprint: Blueprint, network: nn.Module, whole: Weights, device: torch.device
    ) -> Self:
        if plan := blueprint.freezing:
            add_adapters(network, plan)
        _add_thresholds(network, blueprint)
        network.load_state_dict(whole)
        backbone = freeze(network, plan) if plan else None
        return cls(blueprint, network.to(device), device, backbone=backbone)

    @classmethod
    def _for_a_run(
        cls, blueprint: Blueprint, network: nn.Module, device: torch.device, speed: SpeedSettings
    ) -> Self:
        _add_thresholds(network, blueprint)
        if not (plan := blueprint.freezing):
            return cls(blueprint, network.to(device), device, speed)
        add_adapters(network, plan)
        backbone = freeze(network, plan)
        return cls(blueprint, network.to(device), device, speed, backbone, caches=True)

    @property
    def objective(self) -> Objective:
        if self.blueprint.multi_label:
            return AnyOfLabels(self.network.get_buffer(THRESHOLDS))
        return OneOfClasses()

    @property
    def temperature(self) -> float:
        return self.calibration.temperature if self.calibration else 1

    def thresholds(self) -> list[float]:
        """With several labels: for each, the score above which it is named."""
        undecided = torch.zeros(len(self.blueprint.classes), dtype=torch.float64)
        return self.objective.probabilities(undecided).tolist()

    def with_weights(self, weights: Weights, device: torch.device | None = None) -> "Classifier":
        """A copy that the caller may train."""
        network = copy.deepcopy(self.network, {id(each): each for each in self._frozen().values()})
        network.load_state_dict(weights)
        if device in (None, self.device):
            return replace(self, network=network, calibration=None)
        network, device = network.to(device), device or self.device
        return replace(self, network=network, device=device, calibration=None)

    def weights(self) -> Weights:
        """Those that are not frozen."""
        return _copied(self.network.state_dict())

    def with_head(self, head: Weights) -> Weights:
        """Its weights, with another `linear_head`."""
        path = head_name(self.network)
        return self.weights() | {f"{path}.{name}": head[name] for name in head}

    @property
    def head_width(self) -> int | None:
        """The number of features, if the last layer is a linear one with a bias."""
        is_linear = isinstance(head := head_of(self.network), nn.Linear) and head.bias is not None
        return head.in_features if is_linear else None

    def whole(self) -> Weights:
        return _copied(self._frozen()) | self.weights()

    def _frozen(self) -> Weights:
        return self.backbone.tensors(self.network) if self.backbone else {}

    def head(self) -> list[nn.Parameter]:
        head = head_of(self.network)
        return list(nn.ModuleList(head if isinstance(head, tuple) else [head]).parameters())

    def linear_head(self) -> Weights:
        """A copy of the last layer, on the CPU."""
        head = head_of(self.network)
        if not isinstance(head, nn.Linear):
            raise InputError(
                f"Plug-ins replace a last linear layer, which {self.blueprint.architecture} lacks."
            )
        return {name: tensor.to("cpu", copy=True) for name, tensor in head.state_dict().items()}

    def features(self, pixels: AnyPixels) -> torch.Tensor:
        """Exactly what the head receives in evaluation mode."""
        width = head_of(self.network).in_features
        if key := self._cache_key():
            return torch.from_numpy(
                cached_features(key, pixels, width, partial(self._embedded, pixels))
            )
        batches = self._embedded(pixels, np.arange(len(pixels)))
        return torch.cat([torch.empty(0, width), *map(torch.from_numpy, batches)])

    def unembedded(self, pixels: AnyPixels) -> int:
        """How many of them `features` would have to compute."""
        return count_missing(key, pixels) if (key := self._cache_key()) else len(pixels)

    def _cache_key(self) -> str | None:
        if not (self.caches and self.backbone and self.backbone.is_as_published(self.network)):
            return None
        plan = self.blueprint.freezing
        assert plan
        of_the_head = {"classes", "multi_label", "freezing"}
        precision = "" if plan.precision == "float32" else plan.precision
        return plan.digest + precision + self.blueprint.model_dump_json(exclude=of_the_head)

    def _embedded(self, pixels: AnyPixels, rows: Rows) -> Iterator[Features]:
        """In batches. On a CPU, neither they nor the cores change a backbone's features."""
        own = self.with_weights(self.network.state_dict())  # others must not meet its hook
        head, received = head_of(own.network), threading.local()
        head.register_forward_pre_hook(lambda _, inputs: setattr(received, "features", inputs[0]))

        def embed(batch: AnyPixels) -> Features:
            own._logits(batch)
            return received.features.cpu().numpy()

        size, on_cpu = evaluation_batch(pixels), self.device.type == "cpu"
        if plan := self.blueprint.freezing:
            quicken(own.network, head, getattr(torch, plan.precision))
            size = BACKBONE_BATCH if on_cpu else size
        starts = range(0, len(rows), size)
        batches = (on_cores if on_cpu else map)(embed, (pixels[rows[i : i + size]] for i in starts))
        is_long = plan and len(rows) > EVALUATION_BATCH
        yield from track(batches, f"Embedding {len(rows):,}", len(starts)) if is_long else batches

    def parameter_names(self) -> list[str]:
        return [name for name, _ in self.network.named_parameters()]

    def images(self, pixels: AnyPixels, rows: slice | Rows = slice(None)) -> torch.Tensor:
        """On the device, with channels first and values from 0 to 1."""
        images = acceleration.fetch(pixels, rows, self.device).permute(0, 3, 1, 2)
        return (images if self.blueprint.channels_last else images.contiguous()) / 255

    def apply(self, images: torch.Tensor, mixed: bool = False) -> torch.Tensor:
        """Scoring is never in `mixed` precision, so that a model scores alike on any device."""
        images = self.blueprint.normalise(images)
        if not mixed:
            return self.network(images)
        with acceleration.autocast(self.speed, self.device):
            return self.network(images).float()

    def forward(self, pixels: AnyPixels, rows: slice | Rows = slice(None)) -> torch.Tensor:
        return self.apply(self.images(pixels, rows))

    def logits(self, pixels: AnyPixels) -> torch.Tensor:
        """In evaluation mode, on the CPU, and calibrated if the model is."""
        if self.backbone:
            return functional.linear(self.features(pixels), **self.linear_head()) / self.temperature
        return self._logits(pixels) / self.temperature

    def _logits(self, pixels: AnyPixels) -> torch.Tensor:
        self.network.eval()
        starts = range(0, len(pixels), size := evaluation_batch(pixels))
        with torch.no_grad():
            parts = [self.forward(pixels, slice(i, i + size)).cpu() for i in starts]
        return torch.cat(parts) if parts else torch.empty(0, len(self.blueprint.classes))


def _add_thresholds(network: nn.Module, blueprint: Blueprint) -> None:
    if blueprint.multi_label:
        network.register_buffer(THRESHOLDS, torch.zeros(len(blueprint.classes)))


def _copied(tensors: Weights) -> Weights:
    plain = torch.contiguous_format
    return {name: each.to("cpu", copy=True, memory_format=plain) for name, each in tensors.items()}
