"""A model behind an OpenAI-compatible endpoint."""

import math
from collections.abc import Sequence
from typing import Any

import openai

from fedfill.settings.generation import EndpointSettings
from fedfill.synthesis.endpoint import CONCURRENCY, Endpoint
from fedfill.synthesis.language.model import CUT, TOO_LONG, Chat, Reply

BYTES_PER_TOKEN = 3  # fewer than English has, as the endpoint's tokenizer is unknown


class RemoteModel:
    batch_size = 1
    concurrency = CONCURRENCY
    context: int | None = None

    def __init__(self, settings: EndpointSettings, name: str) -> None:
        self.name, self._endpoint = name, Endpoint(settings, "prompts")

    def count_tokens(self, text: str) -> int:
        return math.ceil(len(text.encode()) / BYTES_PER_TOKEN)

    def reply(self, chats: Sequence[Chat]) -> list[Reply]:
        return list(map(self._reply, chats))

    def _reply(self, chat: Chat) -> Reply:
        held_to: Any = chat.schema and {"type": "json_schema", "json_schema": chat.schema}
        with self._endpoint.calling():
            try:
                completion = self._endpoint.client.chat.completions.create(
                    model=self.name,
                    messages=chat.messages,
                    response_format=held_to or openai.omit,
                    max_completion_tokens=chat.max_tokens,
                    temperature=chat.temperature,
                    top_p=openai.omit if chat.top_p is None else chat.top_p,
                    seed=chat.seed,
                )
            except openai.BadRequestError as error:
                if "context" not in error.message:  # servers share no code for it
                    raise
                return Reply(fault=TOO_LONG)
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
        reply.text = (choice.message.content or "").strip()
        if choice.message.refusal or choice.finish_reason == "content_filter":
            reply.fault = "refused"
        elif choice.finish_reason == "length":
            reply.fault = CUT
        elif not reply.text:
            reply.fault = "empty"
    except (AttributeError, LookupError, TypeError):
        reply.fault = "wrong shape"
    return reply
