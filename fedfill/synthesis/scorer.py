"""Pictures and text as unit vectors in one space, so that a dot product compares them."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn import functional

from fedfill.base.model_files import revision
from fedfill.synthesis.towers import Towers

BATCH_SIZE = 64

Vectors = NDArray[np.float32]


class ClipScorer:
    """CLIP or SigLIP. Each model's cosines have their own scale, so rank them: set no threshold."""

    def __init__(self, model: str, device: torch.device) -> None:
        self._towers = Towers("scorer.model", model)
        self._model = self._towers.model.to(device)
        self.revision = revision(model, "config.json")

    @torch.no_grad()
    def images(self, images: Sequence[Image.Image]) -> Vectors:
        parts = []
        for start in range(0, len(images), BATCH_SIZE):
            batch = list(images[start : start + BATCH_SIZE])
            inputs = self._towers.processor(images=batch, return_tensors="pt")
            features = self._model.get_image_features(**inputs.to(self._model.device))
            parts.append(features.pooler_output)
        return _unit(parts)

    @torch.no_grad()
    def texts(self, texts: Sequence[str]) -> Vectors:
        distinct, rows = np.unique(list(texts), return_inverse=True)
        parts = []
        for start in range(0, len(distinct), BATCH_SIZE):
            batch = distinct[start : start + BATCH_SIZE].tolist()
            inputs = self._towers.tokenise(batch).to(self._model.device)
            parts.append(self._model.get_text_features(**inputs).pooler_output)
        return _unit(parts)[rows]


def _unit(parts: list[torch.Tensor]) -> Vectors:
    return functional.normalize(torch.cat(parts)).cpu().numpy()
