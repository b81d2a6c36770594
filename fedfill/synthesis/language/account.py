"""Free text in and out of a language model, through the reply cache and within an allowance."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from fedfill.storage.store import Store
from fedfill.synthesis.cache import Batch, Cache
from fedfill.synthesis.language.model import Chat, LanguageModel, Reply, Usage

FRAME_TOKENS = 50  # a generous allowance for the marks round a request's messages
RETRY_TEMPERATURE = 0.7  # the likeliest reply would only come again
TOP_P = 0.99


class Ask(BaseModel):
    """One request, and its key in the cache."""

    model: str
    system: str
    user: str
    max_tokens: int
    start: str = ""  # a local model is handed these first words, and only finishes their line
    attempt: int = 0

    @property
    def most_tokens(self) -> int:
        """No token is shorter than a byte."""
        return FRAME_TOKENS + len((self.system + self.user + self.start).encode()) + self.max_tokens

    @property
    def chat(self) -> Chat:
        turns = ("system", self.system), ("user", self.user)
        temperature = RETRY_TEMPERATURE if self.attempt else 0
        return Chat(turns, self.max_tokens, temperature, self.attempt, self.start, TOP_P)


class OutOfTokensError(Exception):
    """The next request might have cost more than was left."""


@dataclass
class Account:
    """One party's requests in one round. What an interrupted try bought counts, and is reused."""

    cache: Cache[Reply]
    allowance: int | None
    out_of_tokens: bool = False

    @classmethod
    def open(cls, folder: Store, round_number: int, allowance: int | None) -> "Account":
        return cls(Cache(folder, Batch[Reply], round_number), allowance)

    def ask(self, model: LanguageModel, asks: Sequence[Ask]) -> list[Reply]:
        if len(replies := self.ask_some(model, asks)) < len(asks):
            raise OutOfTokensError
        return replies

    def ask_some(self, model: LanguageModel, asks: Sequence[Ask]) -> list[Reply]:
        """The replies to as many of the first requests as the allowance covers at their worst."""
        replies: list[Reply] = []
        while some := self._affordable(asks[len(replies) :], model.thinking_tokens):
            replies += self.cache.fetch(
                some,
                lambda missing: model.reply([ask.chat for ask in missing]),
                model.batch_size,
                model.concurrency,
                f"Asking {model.name}",
            )
        self.out_of_tokens |= len(replies) < len(asks)
        return replies

    def tally(self) -> Usage:
        bought = self.cache.bought_this_round()
        return Usage(
            faults=Counter(reply.fault for reply in bought if reply.fault),
            requests=len(bought),
            input_tokens=sum(reply.input_tokens for reply in bought),
            output_tokens=sum(reply.output_tokens for reply in bought),
            out_of_tokens=self.out_of_tokens,
        )

    def _affordable(self, asks: Sequence[Ask], thinking: int) -> Sequence[Ask]:
        if self.allowance is None:
            return asks
        spent = (tally := self.tally()).input_tokens + tally.output_tokens
        for position, ask in enumerate(asks):
            if not self.cache.has(ask):
                spent += ask.most_tokens + thinking
                if spent > self.allowance:
                    return asks[:position]
        return asks
