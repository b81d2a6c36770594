"""Random changes to a batch of images.

torchvision's transforms draw once per batch, and from a generator that all threads share. These
draw for each image, from the caller's own.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from fedfill.settings.learning import Augmentation

ELASTIC_KNOTS = 4  # along each side


@dataclass(frozen=True)
class Augmenter:
    settings: Augmentation
    random: np.random.Generator

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        """Images have their channels first, and values from 0 to 1."""
        settings = self.settings
        steps = (
            (settings.flip, lambda some: some.flip(3)),
            (settings.recolour, self._recolour),
            (settings.chance, lambda some: self._jitter(self._move(some))),
        )
        for share, change in steps:
            if share and len(rows := np.flatnonzero(self.random.random(len(images)) < share)):
                places = torch.from_numpy(rows).to(images.device)
                images = images.index_copy(0, places, change(images[places]))
        return images

    def _move(self, images: torch.Tensor) -> torch.Tensor:
        settings, side = self.settings, images.shape[-1]
        # A grid runs from -1 to 1, so a share of the side counts twice.
        reach = images.new_tensor([settings.warp, settings.warp, 2 * settings.shift])
        matrices = torch.eye(2, 3, device=images.device) + reach * self._noise(images, 2, 3)
        if settings.crop:
            sides = (1 - settings.crop * self._noise(images, 1, 1).abs()).sqrt()
            corners = functional.pad((1 - sides) * self._noise(images, 2, 1), (2, 0))
            matrices = sides * matrices + corners
        grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
        if settings.elastic:
            knots = 2 * settings.elastic * self._noise(images, 2, ELASTIC_KNOTS, ELASTIC_KNOTS)
            field = functional.interpolate(knots, side, mode="bilinear", align_corners=True)
            grid = grid + field.permute(0, 2, 3, 1)
        return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)

    def _jitter(self, images: torch.Tensor) -> torch.Tensor:
        if not self.settings.jitter:
            return images
        factors = 1 + self.settings.jitter * self._noise(images, 3, 1, 1, 1)
        brightness, contrast, saturation = factors.unbind(1)
        images = images.mean(1, keepdim=True).lerp(images, saturation)
        images = images.mean((1, 2, 3), keepdim=True).lerp(images, contrast)
        return (images * brightness).clamp(0, 1)

    def _recolour(self, images: torch.Tensor) -> torch.Tensor:
        order = self._noise(images, 3, 1, 1).argsort(1).expand_as(images)
        shuffled = images.gather(1, order)
        return torch.where(self._noise(images, 1, 1, 1) < 0, 1 - shuffled, shuffled)

    def _noise(self, images: torch.Tensor, *shape: int) -> torch.Tensor:
        """Uniform from -1 to 1, for each image."""
        return images.new_tensor(self.random.uniform(-1, 1, (len(images), *shape)))
