"""Random changes to a batch of spectrograms. Padding stays at level 0, and nothing else gets it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from fedfill.modalities.audio.spectrograms import DECIBELS
from fedfill.settings.learning import Augmentation

LOWEST = 1 / 255
NEPERS = DECIBELS * math.log(10) / 10  # turns a level into the natural logarithm of its power
HISS_FLUTTER = 5 / DECIBELS


@dataclass(frozen=True)
class AudioAugmenter:
    settings: Augmentation
    random: np.random.Generator

    def __call__(self, levels: torch.Tensor) -> torch.Tensor:
        """Levels are (clips, 1, frames, mels), from 0 to 1."""
        rows = np.flatnonzero(self.random.random(len(levels)) < self.settings.chance)
        if not len(rows):
            return levels
        places = torch.from_numpy(rows).to(levels.device)
        moved, heard = self._move(levels[places])
        changed = self._mask(self._hiss(moved), heard)
        return levels.index_copy(0, places, changed.clamp(LOWEST, 1) * heard)

    def _move(self, levels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        settings, (frames, mels) = self.settings, levels.shape[2:]
        last = (levels[..., :1] > 0).sum(2, keepdim=True) - 1
        start = (last * settings.shift * self._noise(levels)).round()
        end = last * (1 - settings.shift * self._noise(levels))
        step = 1 + settings.tempo * self._noise(levels)
        times = start + step * torch.arange(frames, device=levels.device)[:, None]
        scale = 1 + settings.formant * self._noise(levels)
        bands = scale * torch.arange(mels, device=levels.device)
        axes = (bands / (mels - 1), times.minimum(last) / (frames - 1))
        grid = 2 * torch.stack(torch.broadcast_tensors(*axes), dim=-1)[:, 0] - 1
        moved = functional.grid_sample(levels, grid, padding_mode="border", align_corners=True)
        # Beyond either end of the clip there is silence.
        return moved * (times >= 0) * (times <= last), times <= end.maximum(start)

    def _hiss(self, levels: torch.Tensor) -> torch.Tensor:
        if not self.settings.hiss:
            return levels
        slope = torch.linspace(0, 1, levels.shape[3], device=levels.device)
        ends = (self.settings.hiss * (1 - self._noise(levels).abs() / 2) for _ in range(2))
        flutter = HISS_FLUTTER * levels.new_tensor(self.random.standard_normal(levels.shape))
        hiss = next(ends).lerp(next(ends), slope) + flutter
        return torch.logaddexp(NEPERS * levels, NEPERS * hiss) / NEPERS

    def _mask(self, levels: torch.Tensor, heard: torch.Tensor) -> torch.Tensor:
        frames, mels = heard.sum(2, keepdim=True), levels.shape[3]
        mean = (levels * heard).sum(2, keepdim=True) / frames
        for places in (heard.cumsum(2) / frames, torch.arange(mels, device=levels.device) / mels):
            centre, width = self._noise(levels).abs(), self._noise(levels).abs()
            levels = mean.where((places - centre).abs() < self.settings.masking * width / 2, levels)
        return levels

    def _noise(self, levels: torch.Tensor) -> torch.Tensor:
        """Uniform from -1 to 1, for each clip."""
        return levels.new_tensor(self.random.uniform(-1, 1, (len(levels), 1, 1, 1)))
