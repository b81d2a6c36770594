"""Stage: the tokenizer and the CLIP text encoder that steer the diffusion model."""

import json
import random
from typing import Any

import torch
from tokenizers import pre_tokenizers, trainers
from torch import nn
from torch.nn import functional
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from recipe.fit import fit, seed_everything
from recipe.project import BUILD
from recipe.styles import CHOICES, Look
from recipe.wording import forget, free_caption

MAX_TOKENS = 40
WIDTH = 64


def random_look() -> Look:
    return forget(Look(*(random.randrange(count) for count in CHOICES)), 0.15)


def train_tokenizer() -> CLIPTokenizer:
    """Learn byte pairs as CLIP does, so that any text can be encoded."""
    backend = CLIPTokenizer().backend_tokenizer
    backend.train_from_iterator(
        (free_caption(random_look()) for _ in range(20_000)),
        trainers.BpeTrainer(min_frequency=60, end_of_word_suffix="</w>", show_progress=False),
    )
    merges = [tuple(pair) for pair in json.loads(backend.to_str())["model"]["merges"]]
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens = [*alphabet, *(f"{byte}</w>" for byte in alphabet), *map("".join, merges)]
    tokens = [*dict.fromkeys(tokens), "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return CLIPTokenizer(vocabulary, merges, model_max_length=MAX_TOKENS)


def text_config(tokenizer: CLIPTokenizer) -> dict[str, Any]:
    return {
        "vocab_size": len(tokenizer),
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "max_position_embeddings": MAX_TOKENS,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }


def encode(tokenizer: CLIPTokenizer, texts: list[str]) -> torch.Tensor:
    rows = tokenizer(texts, padding="max_length", truncation=True).input_ids
    return torch.tensor(rows)


def main() -> None:
    seed_everything()
    tokenizer = train_tokenizer()
    encoder = CLIPTextModel(CLIPTextConfig(**text_config(tokenizer)))
    # One more choice per attribute stands for "unsaid".
    heads = nn.ModuleList(nn.Linear(WIDTH, count + 1) for count in CHOICES)

    def batch_loss(size: int) -> torch.Tensor:
        looks = [random_look() for _ in range(size)]
        ids = encode(tokenizer, [free_caption(look) for look in looks])
        # Every position from the end token on must know the whole caption. The UNet then finds
        # the attributes wherever it looks, and learns to obey them within minutes.
        rows, positions = (ids == tokenizer.eos_token_id).nonzero(as_tuple=True)
        states = encoder(ids).last_hidden_state[rows, positions]
        targets = torch.tensor(looks)[rows].T + 1
        losses = [
            functional.cross_entropy(head(states), target, label_smoothing=0.05)
            for head, target in zip(heads, targets, strict=True)
        ]
        return torch.stack(losses).mean()

    fit("text_encoder", nn.ModuleList([encoder, heads]), batch_loss)
    encoder.save_pretrained(BUILD / "text_encoder")
    tokenizer.save_pretrained(BUILD / "text_encoder")


if __name__ == "__main__":
    main()
