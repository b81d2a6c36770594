"""A transformers chat model that finishes many answers at once."""

import threading
from collections.abc import Sequence
from itertools import takewhile

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from fedfill.base.errors import InputError
from fedfill.base.model_files import loading
from fedfill.synthesis.language.model import CUT, TOO_LONG, Chat, Reply

TOP_K = 20
TOKENS_PER_BATCH = 16_000  # it bounds the memory for attention's keys and values


class LocalModel:
    batch_size = 32
    concurrency = 1
    thinking_tokens = 0

    def __init__(self, name: str, device: torch.device, setting: str = "prompts.model") -> None:
        self.name = name
        dtype = "auto" if device.type == "cuda" else torch.float32
        with loading(setting, name) as location:
            self._tokenizer = AutoTokenizer.from_pretrained(location, trust_remote_code=False)
            self._model = AutoModelForCausalLM.from_pretrained(
                location, dtype=dtype, trust_remote_code=False
            ).to(device)
        if not self._tokenizer.chat_template:
            raise InputError(f"{setting}: {name} has no chat template. Use an instruct model.")
        pieces = self._tokenizer.batch_decode([[token] for token in range(len(self._tokenizer))])
        self._line_ends = {token for token, piece in enumerate(pieces) if "\n" in piece}
        self._ends = set(self._tokenizer.all_special_ids)
        self._line_ends |= self._ends
        self._tokenizing = threading.Lock()  # simulated clients share the model
        self._most: int = self._model.config.get_text_config().max_position_embeddings
        self.context: int | None = self._most

    def reply(self, chats: Sequence[Chat]) -> list[Reply]:
        replies, limit = [Reply(fault=TOO_LONG)] * len(chats), max(c.max_tokens for c in chats)
        lengths = [len(self._encode(chat)) + limit for chat in chats]
        rows = [row for row, length in enumerate(lengths) if length <= self._most]
        size = max(1, TOKENS_PER_BATCH // max(lengths))
        for some in (rows[start : start + size] for start in range(0, len(rows), size)):
            written = self._generate([chats[row] for row in some], limit)
            for row, reply in zip(some, written, strict=True):
                replies[row] = reply
        return replies

    @torch.no_grad()
    def _generate(self, chats: Sequence[Chat], max_tokens: int) -> list[Reply]:
        rows = list(map(self._encode, chats))
        ends = self._line_ends if chats[0].start else self._ends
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
            logits_processor=[RowSampler(chats)],
            eos_token_id=sorted(ends),
            pad_token_id=min(ends),
        )[:, width:].tolist()
        each = zip(chats, rows, written, strict=True)
        return [self._reply(chat, len(row), new, ends) for chat, row, new in each]

    def _reply(self, chat: Chat, read: int, new: list[int], ends: set[int]) -> Reply:
        length = sum(1 for _ in takewhile(lambda token: token not in ends, new))
        with self._tokenizing:
            text = self._tokenizer.decode(new[: length + 1], skip_special_tokens=True)
        text = text.partition("\n")[0] if chat.start else text
        return Reply(
            text=(chat.start + text).strip(),
            fault=CUT if length == len(new) else None if text.strip() else "empty",
            input_tokens=read,
            output_tokens=length,
        )

    def _encode(self, chat: Chat) -> list[int]:
        text = self._tokenizer.apply_chat_template(
            chat.messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return self._tokens(text + chat.start)

    def count_tokens(self, text: str) -> int:
        return len(self._tokens(text))

    def _tokens(self, text: str) -> list[int]:
        with self._tokenizing:
            return self._tokenizer(text, add_special_tokens=False, verbose=False).input_ids


class RowSampler:
    """Top-k sampling with one seed per row; `generate` alone has one stream for the whole batch.

    Taking the largest score after adding Gumbel noise is the same as sampling.
    """

    def __init__(self, chats: Sequence[Chat]) -> None:
        self._sampled = {
            row: (chat.temperature, torch.Generator().manual_seed(chat.seed))
            for row, chat in enumerate(chats)
            if chat.temperature
        }

    def __call__(self, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        best, choices = scores.topk(TOP_K)
        for row, (temperature, generator) in self._sampled.items():
            gumbel = -torch.empty(TOP_K).exponential_(generator=generator).log()
            best[row] += temperature * gumbel.to(best)
        return torch.full_like(scores, -torch.inf).scatter(1, choices, best)
