"""Describing images in words. This runs at the client."""

import threading
from collections.abc import Sequence
from typing import Protocol

import torch
from PIL import Image

from fedfill.base.model_files import loading
from fedfill.settings.generation import CaptionerSettings

BATCH_SIZE = 16


class Captioner(Protocol):
    def caption(self, images: Sequence[Image.Image]) -> list[str]: ...


class TransformersCaptioner:
    def __init__(self, settings: CaptionerSettings, device: torch.device) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        with loading("captioner.model", settings.model) as location:
            self._processor = AutoProcessor.from_pretrained(location, trust_remote_code=False)
            self._model = AutoModelForImageTextToText.from_pretrained(
                location, dtype=torch.float32, trust_remote_code=False
            ).to(device)
        self._max_tokens = settings.max_tokens
        self._in_use = threading.Lock()  # simulated clients share it, and tokenizers cannot be

    def caption(self, images: Sequence[Image.Image]) -> list[str]:
        captions: list[str] = []
        for start in range(0, len(images), BATCH_SIZE):
            with self._in_use:
                batch = list(images[start : start + BATCH_SIZE])
                inputs = self._processor(images=batch, return_tensors="pt").to(self._model.device)
                tokens = self._model.generate(
                    **inputs, max_new_tokens=self._max_tokens, do_sample=False
                )
                captions += self._processor.batch_decode(tokens, skip_special_tokens=True)
        return [caption.strip() for caption in captions]
