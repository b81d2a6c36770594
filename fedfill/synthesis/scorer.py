"""Pictures and text as unit vectors in one space, so that a dot product compares them."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn import functional

from fedfill.base.model_files import loading, revision

BATCH_SIZE = 64

Vectors = NDArray[np.float32]


class ClipScorer:
    def __init__(self, model: str, device: torch.device) -> None:
        from transformers import CLIPModel, CLIPProcessor

        with loading("scorer.model", model) as location:
            self._processor = CLIPProcessor.from_pretrained(location)
            self._model = CLIPModel.from_pretrained(
                location, dtype=torch.float32, use_safetensors=True
            ).to(device)
        self.revision = revision(model, "config.json")

    @torch.no_grad()
    def images(self, images: Sequence[Image.Image]) -> Vectors:
        parts = []
        for start in range(0, len(images), BATCH_SIZE):
            batch = list(images[start : start + BATCH_SIZE])
            inputs = self._processor(images=batch, return_tensors="pt").to(self._model.device)
            parts.append(self._model.get_image_features(**inputs).pooler_output)
        return _unit(parts)

    @torch.no_grad()
    def texts(self, texts: Sequence[str]) -> Vectors:
        distinct, rows = np.unique(list(texts), return_inverse=True)
        parts = []
        for start in range(0, len(distinct), BATCH_SIZE):
            inputs = self._processor(
                text=distinct[start : start + BATCH_SIZE].tolist(),
                padding=True,
                truncation=True,
                max_length=self._model.config.text_config.max_position_embeddings,
                return_tensors="pt",
            ).to(self._model.device)
            parts.append(self._model.get_text_features(**inputs).pooler_output)
        return _unit(parts)[rows]


def _unit(parts: list[torch.Tensor]) -> Vectors:
    return functional.normalize(torch.cat(parts)).cpu().numpy()
