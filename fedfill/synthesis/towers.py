"""A model with a text and an image tower: CLIP or SigLIP, and what sets the two apart."""

from collections.abc import Sequence
from typing import Any

import torch

from fedfill.base.errors import InputError
from fedfill.base.model_files import loading

CLIP, SIGLIP = "clip", "siglip"


class Towers:
    def __init__(self, setting: str, name: str) -> None:
        from transformers import AutoModel

        config, self.processor = described(setting, name)
        with loading(setting, name) as location:
            self.model = AutoModel.from_pretrained(
                location, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
            )
        self._is_clip = config.model_type == CLIP
        self.most_tokens: int = config.text_config.max_position_embeddings
        self.first_word = 1 if self._is_clip else 0  # SigLIP has no token for a text's start

    def tokenise(self, texts: Sequence[str]) -> Any:
        """SigLIP reads its last position, and learnt with every text padded out and unmasked."""
        return self.processor.tokenizer(
            list(texts),
            padding="longest" if self._is_clip else "max_length",
            return_attention_mask=self._is_clip,
            truncation=True,
            max_length=self.most_tokens,
            return_tensors="pt",
        )

    def logits(self, images: torch.Tensor, texts: torch.Tensor) -> torch.Tensor:
        """The model's own, from unit vectors."""
        scaled = self.model.logit_scale.exp() * images @ texts.mT
        return scaled if self._is_clip else scaled + self.model.logit_bias


def described(setting: str, name: str) -> tuple[Any, Any]:
    """The model's configuration and its processor, which need none of its weights."""
    from transformers import AutoConfig, AutoProcessor

    with loading(setting, name) as location:
        config = AutoConfig.from_pretrained(location, trust_remote_code=False)
        if config.model_type not in (CLIP, SIGLIP):
            raise InputError(
                f"{setting}: {name} is a {config.model_type} model. Choose a CLIP or SigLIP model."
            )
        return config, AutoProcessor.from_pretrained(location, trust_remote_code=False)
