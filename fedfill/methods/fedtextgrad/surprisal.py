"""How evenly a text spreads its information, by a causal language model."""

import math
from functools import lru_cache

import torch
from pydantic import BaseModel

from fedfill.base.hardware import choose_device
from fedfill.base.model_files import loading
from fedfill.methods.fedtextgrad.settings import FedTextGradSettings
from fedfill.settings import Settings


class Surprisal(BaseModel):
    """Over a text's tokens, in bits. A lower variance is more uniform."""

    mean: float
    variance: float

    @classmethod
    def of(cls, logits: torch.Tensor, tokens: torch.Tensor) -> "Surprisal":
        """Each row of logits predicts the token after it, so the first token has no surprisal."""
        nats = torch.nn.functional.cross_entropy(logits[:-1], tokens[1:], reduction="none")
        bits = nats.double() / math.log(2)
        return cls(mean=float(bits.mean()), variance=float(bits.var(correction=0)))


class SurprisalMeter:
    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        with loading("fedtextgrad.surprisal_model", name) as location:
            self._tokenizer = AutoTokenizer.from_pretrained(location, trust_remote_code=False)
            self._model = AutoModelForCausalLM.from_pretrained(
                location, dtype=torch.float32, trust_remote_code=False
            ).to(device)

    @torch.no_grad()
    def measure(self, text: str) -> Surprisal:
        """Of as much of the text as the model reads at once."""
        tokenizer, most = self._tokenizer, self._model.config.max_position_embeddings
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        own = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
        tokens = torch.tensor([start, *own][:most], device=self._model.device)
        return Surprisal.of(self._model(tokens[None]).logits[0], tokens)


_loaded = lru_cache(maxsize=1)(SurprisalMeter)


def meter_of(settings: Settings) -> SurprisalMeter | None:
    name = settings.section(FedTextGradSettings).surprisal_model
    return _loaded(name, choose_device(settings.device)) if name else None
