"""A small image classifier."""

import math
from collections import OrderedDict
from itertools import pairwise

import torch
from torch import nn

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
