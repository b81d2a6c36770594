"""Describing images in words. This runs at the client."""

import re
import threading
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from PIL import Image

from fedfill.base.hardware import has_bfloat16
from fedfill.base.model_files import loading
from fedfill.settings.generation import CaptionerSettings
from fedfill.settings.speed import SpeedSettings
from fedfill.synthesis.naming import without_stray_words

BATCH_SIZE = 16
SLOW_WEIGHTS = 10**8  # a smaller model is quick in any precision
INSTRUCTION = "Write a short caption for this image."  # "describe" brings "In this image there is"
# A full stop after a short capitalised word, as in "St. Anne", ends no sentence.
SENTENCE_END = re.compile(r"(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)(?<=[.!?])\s+(?=[A-Z])|\n")


class Captioner(Protocol):
    def caption(self, images: Sequence[Image.Image]) -> list[str]: ...


class TransformersCaptioner:
    """A model with a chat template is asked for a caption. Any other gets the image alone."""

    def __init__(
        self, settings: CaptionerSettings, device: torch.device, speed: SpeedSettings | None = None
    ) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        with loading("captioner.model", settings.model) as location:
            self._processor = AutoProcessor.from_pretrained(location, trust_remote_code=False)
            self._model = AutoModelForImageTextToText.from_pretrained(
                location, dtype=torch.float32, trust_remote_code=False
            )
            self._model.to(device, _precision(self._model, device, speed or SpeedSettings()))
        if hasattr(self._processor.image_processor, "do_image_splitting"):
            self._processor.image_processor.do_image_splitting = False  # or up to 17 tiles each
        self._max_tokens = settings.max_tokens
        self._in_use = threading.Lock()  # simulated clients share it, and tokenizers cannot be

    def caption(self, images: Sequence[Image.Image]) -> list[str]:
        describe = self._replies if self._processor.chat_template else self._captions
        captions: list[str] = []
        for start in range(0, len(images), BATCH_SIZE):
            with self._in_use:
                captions += describe(list(images[start : start + BATCH_SIZE]))
        return captions

    def _captions(self, images: list[Image.Image]) -> list[str]:
        tokens = self._generate(self._processor(images=images, return_tensors="pt"))
        return [without_stray_words(caption) for caption in self._decode(tokens)]

    def _replies(self, images: list[Image.Image]) -> list[str]:
        request = {"type": "text", "text": INSTRUCTION}
        inputs = self._processor.apply_chat_template(
            [
                [{"role": "user", "content": [{"type": "image", "image": i}, request]}]
                for i in images
            ],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            # A reply goes on from the last token, which so must not be padding.
            processor_kwargs={"padding": True, "padding_side": "left"},
        )
        echoed = 0 if self._model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        return [first_sentence(text) for text in self._decode(self._generate(inputs)[:, echoed:])]

    def _generate(self, inputs: Any) -> torch.Tensor:
        return self._model.generate(
            **inputs.to(self._model.device, self._model.dtype),
            max_new_tokens=self._max_tokens,
            do_sample=False,
        )

    def _decode(self, tokens: torch.Tensor) -> list[str]:
        return self._processor.batch_decode(tokens, skip_special_tokens=True)


def _precision(model: Any, device: torch.device, speed: SpeedSettings) -> torch.dtype:
    if speed.precision != "auto":
        return getattr(torch, speed.precision)
    pays = has_bfloat16(device) and model.num_parameters() >= SLOW_WEIGHTS
    return torch.bfloat16 if pays else torch.float32


def first_sentence(reply: str) -> str:
    """Chat models go on, however short an answer they were asked for."""
    return SENTENCE_END.split(reply.strip(), maxsplit=1)[0].strip()
