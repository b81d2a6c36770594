"""A vision transformer of the transformers library, under a linear head."""

import math
from typing import Any

import torch
from torch import nn
from torch.nn import functional

FAMILIES = ("dinov2", "vit")


class ImageEncoder(nn.Module):
    """The head gets the class token beside the mean of the patches, as in DINOv2's paper."""

    def __init__(self, backbone: Any, classes: int, size: int) -> None:
        super().__init__()
        _fit_positions(backbone.embeddings, size, size // backbone.config.patch_size)
        backbone.pooler = None  # ViT's, which classifiers are published without
        self.backbone, self.head = backbone, nn.Linear(2 * backbone.config.hidden_size, classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        tokens = self.backbone(images).last_hidden_state
        return self.head(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))

    def get_classifier(self) -> nn.Module:
        return self.head


def _fit_positions(embeddings: Any, size: int, side: int) -> None:
    """Once, and with antialiasing. The library's own way costs small images up to eight points."""
    first, patches = embeddings.position_embeddings.detach().tensor_split([1], dim=1)
    grid = patches.mT.unflatten(2, (math.isqrt(patches.shape[1]), -1))
    grid = functional.interpolate(grid, (side, side), mode="bicubic", antialias=True)
    embeddings.position_embeddings = nn.Parameter(torch.cat([first, grid.flatten(2).mT], 1))
    embeddings.image_size = embeddings.patch_embeddings.image_size = size, size
