"""A transformers chat model that finishes many answers at once."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from fedfill.errors import InputError
from fedfill.model_files import loading

TOP_K = 20


@dataclass(frozen=True)
class Chat:
    messages: list[dict[str, str]]
    start: str  # the first words of the answer
    seed: int | None  # None decodes greedily


@dataclass(frozen=True)
class Completion:
    text: str
    cut: bool
    input_tokens: int
    output_tokens: int


class LocalChatModel:
    def __init__(self, name: str, device: torch.device) -> None:
        dtype = "auto" if device.type == "cuda" else torch.float32
        with loading("prompts.model", name) as location:
            self._tokenizer = AutoTokenizer.from_pretrained(location, trust_remote_code=False)
            self._model = AutoModelForCausalLM.from_pretrained(
                location, dtype=dtype, trust_remote_code=False
            ).to(device)
        if not self._tokenizer.chat_template:
            raise InputError(f"prompts.model: {name} has no chat template. Use an instruct model.")
        pieces = self._tokenizer.batch_decode([[token] for token in range(len(self._tokenizer))])
        self._line_ends = {token for token, piece in enumerate(pieces) if "\n" in piece}
        self._ends = set(self._tokenizer.all_special_ids)
        self._line_ends |= self._ends
        self._tokenizing = threading.Lock()  # simulated clients share the model
        self.context: int = self._model.config.get_text_config().max_position_embeddings

    def finish_lines(
        self, chats: Sequence[Chat], max_tokens: int, temperature: float
    ) -> list[Completion]:
        """Continue each answer to the end of its first line."""
        lines = self.finish(chats, max_tokens, temperature, self._line_ends)
        return [replace(line, text=line.text.partition("\n")[0]) for line in lines]

    @torch.no_grad()
    def finish(
        self,
        chats: Sequence[Chat],
        max_tokens: int,
        temperature: float,
        ends: set[int] | None = None,
    ) -> list[Completion]:
        rows, ends = [self.encode(chat) for chat in chats], ends or self._ends
        # The instructions and examples are most of every chat, so they are read only once.
        columns = zip(*(row[:-1] for row in rows), strict=False)
        shared = sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))
        width, device = max(map(len, rows)), self._model.device
        tokens = torch.zeros(len(rows), width, dtype=torch.long, device=device)
        mask = torch.zeros_like(tokens)
        for index, row in enumerate(rows):
            places = [*range(shared), *range(width - len(row) + shared, width)]
            tokens[index, places], mask[index, places] = tokens.new_tensor(row), 1
        past = self._model(tokens[:1, :shared], use_cache=True, logits_to_keep=1).past_key_values
        past.batch_repeat_interleave(len(rows))

        written = self._model.generate(
            input_ids=tokens,
            attention_mask=mask,
            cache=past,
            max_new_tokens=max_tokens,
            do_sample=False,
            logits_processor=[RowSampler([chat.seed for chat in chats], temperature)],
            eos_token_id=sorted(ends),
            pad_token_id=min(ends),
        )[:, width:].tolist()
        return [self._completion(row, new, ends) for row, new in zip(rows, written, strict=True)]

    def encode(self, chat: Chat) -> list[int]:
        text = self._tokenizer.apply_chat_template(
            chat.messages, tokenize=False, add_generation_prompt=True
        )
        return self._tokens(text + chat.start)

    def count_tokens(self, text: str) -> int:
        return len(self._tokens(text))

    def _tokens(self, text: str) -> list[int]:
        with self._tokenizing:
            return self._tokenizer(text, add_special_tokens=False, verbose=False).input_ids

    def _completion(self, prompt: list[int], new: list[int], ends: set[int]) -> Completion:
        length = sum(1 for _ in takewhile(lambda token: token not in ends, new))
        with self._tokenizing:
            text = self._tokenizer.decode(new[: length + 1], skip_special_tokens=True)
        return Completion(text, length == len(new), len(prompt), length)


class RowSampler:
    """Top-k sampling with one seed per row; `generate` alone has one stream for the whole batch.

    Taking the largest score after adding Gumbel noise is the same as sampling.
    """

    def __init__(self, seeds: Sequence[int | None], temperature: float) -> None:
        self._temperature = temperature
        self._generators = {
            row: torch.Generator().manual_seed(seed)
            for row, seed in enumerate(seeds)
            if seed is not None
        }

    def __call__(self, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        best, choices = scores.topk(TOP_K)
        for row, generator in self._generators.items():
            gumbel = -torch.empty(TOP_K).exponential_(generator=generator).log()
            best[row] += self._temperature * gumbel.to(best)
        return torch.full_like(scores, -torch.inf).scatter(1, choices, best)
