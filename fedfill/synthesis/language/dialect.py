"""The options that one endpoint's model takes. No list says which, so its refusals do."""

import logging
import re
from typing import Any

import openai

from fedfill.synthesis.language.model import Chat

EFFORTS = ("none", "low")  # thinking is paid for, and counts against the cap
OLD_CAP, NEW_CAP = "max_tokens", "max_completion_tokens"
EFFORT = "reasoning_effort"

logger = logging.getLogger(__name__)


class Dialect:
    def __init__(self, model: str, is_openai: bool) -> None:
        self._model = model
        # Ollama ignores the new cap in silence, whereas a model that wants it says so.
        self._refused = {OLD_CAP} if is_openai else set()

    def options(self, chat: Chat, cap: int) -> dict[str, Any]:
        wanted = {
            NEW_CAP if OLD_CAP in self._refused else OLD_CAP: cap,
            EFFORT: next((each for each in EFFORTS if each not in self._refused), None),
            "temperature": chat.temperature,
            "top_p": chat.top_p,
            "seed": chat.seed,
        }
        return {k: v for k, v in wanted.items() if v is not None and k not in self._refused}

    def learns_from(self, error: openai.APIStatusError, sent: dict[str, Any]) -> bool:
        """Whether the request may fare better with the options that are left."""
        if not (name := _at_fault(error, sent)):
            return False
        if name == "temperature" and name not in self._refused:
            logger.warning("%s takes no temperature, and samples at its own.", self._model)
        self._refused.add(sent[name] if name == EFFORT else name)
        return True


def _at_fault(error: openai.APIStatusError, sent: dict[str, Any]) -> str | None:
    marks = {
        OLD_CAP: NEW_CAP,
        EFFORT: r"reasoning|\bthink",  # Ollama's word
        **{name: rf"\b{name}\b" for name in ("temperature", "top_p", "seed")},
    }
    named = [name for name in marks if name in sent and re.search(marks[name], error.message)]
    return error.param if error.param in named else next(iter(named), None)
