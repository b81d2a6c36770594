"""Free text from a transformers chat model on this machine."""

from collections.abc import Sequence

import torch

from fedfill.synthesis.chat import CUT, RETRY_TEMPERATURE, TOO_LONG, Ask, Reply
from fedfill.synthesis.prompts.local_model import Chat, LocalChatModel

TOKENS_PER_BATCH = 16_000  # it bounds the memory for attention's keys and values


class LocalChat:
    batch_size = 32
    concurrency = 1

    def __init__(self, name: str, device: torch.device) -> None:
        self.name, self._model = name, LocalChatModel(name, device)
        self.context: int | None = self._model.context

    def count_tokens(self, text: str) -> int:
        return self._model.count_tokens(text)

    def reply(self, asks: Sequence[Ask]) -> list[Reply]:
        chats, limit = list(map(_chat, asks)), max(ask.max_tokens for ask in asks)
        replies = [Reply(fault=TOO_LONG)] * len(asks)
        lengths = [len(self._model.encode(chat)) + limit for chat in chats]
        rows = [row for row, length in enumerate(lengths) if length <= self._model.context]
        size = max(1, TOKENS_PER_BATCH // max(lengths))
        for some in (rows[start : start + size] for start in range(0, len(rows), size)):
            finish = self._model.finish_lines if asks[0].start else self._model.finish
            written = finish([chats[row] for row in some], limit, RETRY_TEMPERATURE)
            for row, each in zip(some, written, strict=True):
                replies[row] = Reply(
                    text=(chats[row].start + each.text).strip(),
                    fault=CUT if each.cut else None if each.text.strip() else "empty",
                    input_tokens=each.input_tokens,
                    output_tokens=each.output_tokens,
                )
        return replies


def _chat(ask: Ask) -> Chat:
    messages = [{"role": "system", "content": ask.system}, {"role": "user", "content": ask.user}]
    return Chat(messages, ask.start, seed=ask.attempt or None)
