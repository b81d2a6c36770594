"""Turning prompts into vectors whose dot product is their cosine."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from fedfill.base.model_files import loading
from fedfill.settings.generation import EmbedderSettings


class Embedder(Protocol):
    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]: ...


class SentenceEmbedder:
    def __init__(self, settings: EmbedderSettings, device: torch.device) -> None:
        from sentence_transformers import SentenceTransformer

        with loading("embedder.model", settings.model) as location:
            self._model = SentenceTransformer(location, device=str(device))

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._model.encode(list(texts), normalize_embeddings=True, show_progress_bar=False)
