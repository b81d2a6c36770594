"""A small audio classifier. Padding has no effect on what it says."""

import torch
from torch import nn

from fedfill.modalities.audio.spectrograms import DECIBELS

LAYERS = ((64, 2), (64, 2), (96, 2), (96, 1))  # channels and stride
KERNEL = 5


def standardise(levels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """From (clips, frames, mels): each band over the clip's own frames, and how many those are."""
    heard = levels[..., :1] > 0
    frames, decibels = heard.sum(1, keepdim=True).clamp(min=1), levels * DECIBELS * 255 / 254
    centred = (decibels - (decibels * heard).sum(1, keepdim=True) / frames) * heard
    deviation = (centred.square().sum(1, keepdim=True) / frames).sqrt()
    # A constant band's rounding errors must not be blown up to the size of speech.
    return centred / (deviation + 1e-5) * (deviation > 1e-3), frames.flatten()


class SmallAudio(nn.Module):
    """Convolutions along time, each normalised frame by frame, and then the mean over time."""

    def __init__(self, classes: int, mels: int) -> None:
        super().__init__()
        self.convolutions, self.norms = nn.ModuleList(), nn.ModuleList()
        before = mels
        for after, stride in LAYERS:
            self.convolutions.append(nn.Conv1d(before, after, KERNEL, stride, KERNEL // 2))
            self.norms.append(nn.LayerNorm(after))
            before = after
        self.head = nn.Linear(before, classes)

    def forward(self, levels: torch.Tensor) -> torch.Tensor:
        values, frames = standardise(levels[:, 0])
        for convolution, norm, (_, stride) in zip(
            self.convolutions, self.norms, LAYERS, strict=True
        ):
            values, frames = convolution(values.mT).mT, (frames + stride - 1) // stride
            heard = torch.arange(values.shape[1], device=values.device) < frames[:, None]
            values = norm(values).relu() * heard[..., None]
        return self.head(values.sum(1) / frames[:, None])

    def get_classifier(self) -> nn.Module:
        return self.head
