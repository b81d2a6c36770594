"""A classifier together with the preprocessing that it expects."""

import copy
import math
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import nn

from fedfill.base.errors import InputError
from fedfill.base.seeds import derive_seed
from fedfill.data.pixel_view import AnyPixels, Rows
from fedfill.settings.schema import Settings
from fedfill.settings.speed import SpeedSettings
from fedfill.training import acceleration
from fedfill.training.blueprints import Blueprint, ImageBlueprint
from fedfill.training.networks import head_of
from fedfill.training.objectives import Objective

Weights = dict[str, torch.Tensor]

EVALUATION_BATCH = 64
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

    @classmethod
    def initial(cls, blueprint: Blueprint, settings: Settings, device: torch.device) -> Self:
        """The model that a run starts from."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(derive_seed(settings.seed, "initial weights"))
            network = blueprint.build(settings.model.pretrained, settings.model.code)
        if published := getattr(network, "pretrained_cfg", None):
            stated = {key: published[key] for key in ("mean", "std")}
            if blueprint.architecture.startswith(("local-dir:", "hf-hub:")):
                stated["architecture"] = published["architecture"]  # the export must stand alone
            blueprint = ImageBlueprint.model_validate(blueprint.model_dump() | stated)
        return cls(blueprint, network.to(device), device, settings.speed)

    @property
    def objective(self) -> Objective:
        return self.blueprint.objective

    def with_weights(self, weights: Weights, device: torch.device | None = None) -> "Classifier":
        """A copy that the caller may train."""
        network = copy.deepcopy(self.network)
        network.load_state_dict(weights)
        if device in (None, self.device):
            return replace(self, network=network)
        return replace(self, network=network.to(device), device=device or self.device)

    def weights(self) -> Weights:
        state = self.network.state_dict()
        plain = torch.contiguous_format
        return {
            name: each.to("cpu", copy=True, memory_format=plain) for name, each in state.items()
        }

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
        """Exactly what the head receives in evaluation mode. One thread at a time may call it."""
        head, received = head_of(self.network), []
        with head.register_forward_pre_hook(lambda _, inputs: received.append(inputs[0].cpu())):
            self.logits(pixels)
        return torch.cat(received) if received else torch.empty(0, head.in_features)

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
        """Logits in evaluation mode, on the CPU."""
        self.network.eval()
        starts = range(0, len(pixels), size := evaluation_batch(pixels))
        with torch.no_grad():
            parts = [self.forward(pixels, slice(i, i + size)).cpu() for i in starts]
        return torch.cat(parts) if parts else torch.empty(0, len(self.blueprint.classes))
