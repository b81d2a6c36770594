"""What is said to a language model, and what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import BaseModel, NonNegativeInt

TOO_LONG = "too long for the context"
CUT = "cut at the token limit"
THINKING_TOKENS = 4000  # in a request to an endpoint, whose model may think before it replies


@dataclass(frozen=True)
class Chat:
    turns: Sequence[tuple[str, str]]  # each with its role
    max_tokens: int
    temperature: float = 0
    seed: int = 0
    start: str = ""  # a local model is handed these first words, and only finishes their line
    # These two are for an endpoint.
    top_p: float | None = None
    schema: dict[str, Any] | None = None  # of the JSON to which it is held, with its `name`

    @property
    def messages(self) -> list[Any]:
        return [{"role": role, "content": content} for role, content in self.turns]


class Reply(BaseModel):
    text: str = ""
    fault: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0


class LanguageModel(Protocol):
    name: str
    batch_size: int
    concurrency: int
    context: int | None  # in tokens, where it is known
    thinking_tokens: int  # the most that a request may take beyond its text and its cap

    def count_tokens(self, text: str) -> int: ...

    def reply(self, chats: Sequence[Chat]) -> list[Reply]: ...


class Usage(BaseModel):
    """Of a language model, by one party in one round."""

    by_model: int = 0  # prompts for the generator
    by_template: int = 0
    faults: dict[str, int] = {}
    requests: NonNegativeInt = 0
    input_tokens: NonNegativeInt = 0
    output_tokens: NonNegativeInt = 0
    out_of_tokens: bool = False
