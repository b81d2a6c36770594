"""A model behind an OpenAI-compatible endpoint."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import openai

from fedfill.settings.generation import EndpointSettings
from fedfill.synthesis.endpoint import CONCURRENCY, REFUSALS, Endpoint
from fedfill.synthesis.language.dialect import Dialect
from fedfill.synthesis.language.model import CUT, THINKING_TOKENS, TOO_LONG, Chat, Reply

BYTES_PER_TOKEN = 3  # fewer than English has, as the endpoint's tokenizer is unknown
OUT_OF_ROOM = "output limit was reached"  # OpenAI's HTTP 400, where thinking took the whole cap
THOUGHT, END_OF_THOUGHT = "<think>", "</think>"


class RemoteModel:
    batch_size = 1
    concurrency = CONCURRENCY
    context: int | None = None
    thinking_tokens = THINKING_TOKENS

    def __init__(
        self, settings: EndpointSettings, name: str, setting: str = "prompts.model"
    ) -> None:
        self.name, self._endpoint = name, Endpoint(settings, "prompts", setting)
        self._dialect = Dialect(name, settings.is_openai)
        self._thinks = False  # although it is asked not to

    def count_tokens(self, text: str) -> int:
        return math.ceil(len(text.encode()) / BYTES_PER_TOKEN)

    def reply(self, chats: Sequence[Chat]) -> list[Reply]:
        with self._endpoint.calling():
            return list(map(self._reply, chats))

    def _reply(self, chat: Chat) -> Reply:
        """Only a model that is seen to think gets room for it."""
        if self._thinks:
            return self._request(chat, chat.max_tokens + THINKING_TOKENS)
        first = self._request(chat, chat.max_tokens)
        room = THINKING_TOKENS - first.input_tokens - first.output_tokens  # as budgets reckon
        if not (self._thinks and first.fault == CUT and room > 0):
            return first
        second = self._request(chat, chat.max_tokens + room)
        second.input_tokens += first.input_tokens
        second.output_tokens += first.output_tokens
        return second

    def _request(self, chat: Chat, cap: int) -> Reply:
        held_to: Any = chat.schema and {"type": "json_schema", "json_schema": chat.schema}
        options = self._dialect.options(chat, cap)
        try:
            completion = self._endpoint.client.chat.completions.create(
                model=self.name,
                messages=chat.messages,
                response_format=held_to or openai.omit,
                **options,
            )
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            if error.code in REFUSALS:
                return Reply(fault="refused")
            if OUT_OF_ROOM in error.message:
                self._thinks = True
                return Reply(fault=CUT, output_tokens=cap)
            if "context" in error.message:  # servers share no code for it
                return Reply(fault=TOO_LONG)
            if self._dialect.learns_from(error, options):
                return self._request(chat, cap)
            raise
        if _shows_thinking(completion):
            self._thinks = True
        return read_completion(completion)


def read_completion(completion: Any) -> Reply:
    """The library validates nothing: a proxy's HTML page arrives here as a string."""
    usage = getattr(completion, "usage", None)
    reply = Reply(
        input_tokens=getattr(usage, "prompt_tokens", None) or 0,
        output_tokens=getattr(usage, "completion_tokens", None) or 0,
    )
    try:
        choice = completion.choices[0]
        said = (choice.message.content or "").rpartition(END_OF_THOUGHT)[2]
        reply.text = said.partition(THOUGHT)[0].strip()
        if choice.message.refusal or choice.finish_reason == "content_filter":
            reply.fault = "refused"
        elif choice.finish_reason == "length":
            reply.fault = CUT
        elif not reply.text:
            reply.fault = "empty"
    except (AttributeError, LookupError, TypeError):
        reply.fault = "wrong shape"
    return reply


def _shows_thinking(completion: Any) -> bool:
    """OpenAI counts it. Other servers hand it over beside the reply, or leave it in."""
    with suppress(AttributeError):
        if completion.usage.completion_tokens_details.reasoning_tokens:
            return True
    with suppress(AttributeError, LookupError, TypeError):
        message = completion.choices[0].message
        beside = (getattr(message, name, None) for name in ("reasoning", "reasoning_content"))
        return any(beside) or any(mark in message.content for mark in (THOUGHT, END_OF_THOUGHT))
    return False
