"""Whisper's encoder under a linear head. It hears a clip's own seconds, in place of its 30."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from fedfill.modalities.audio.spectrograms import DECIBELS

FAMILIES = ("whisper",)
PEAK = 1.0  # the log10 of power that a clip's loudest value is given, as speech usually has


class SpeechEncoder(nn.Module):
    def __init__(self, backbone: Any, classes: int) -> None:
        super().__init__()
        self.backbone = backbone.encoder
        self.head = nn.Linear(backbone.config.d_model, classes)

    def forward(self, levels: torch.Tensor) -> torch.Tensor:
        encoder, levels = self.backbone, levels[:, 0]
        power = PEAK + (levels - 1) * DECIBELS / 10
        values = functional.gelu(encoder.conv1((power.mT + 4) / 4))  # Whisper's own scaling
        values = functional.gelu(encoder.conv2(values)).mT
        values = values + encoder.embed_positions.weight[: values.shape[1]]
        for layer in encoder.layers:
            values = layer(values, None)
        heard = levels[:, ::2, :1] > 0
        return self.head((encoder.layer_norm(values) * heard).sum(1) / heard.sum(1).clamp(min=1))

    def get_classifier(self) -> nn.Module:
        return self.head
