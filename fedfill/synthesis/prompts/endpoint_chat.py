"""Free text from a model behind an OpenAI-compatible endpoint."""

import math
from collections.abc import Sequence

import openai

from fedfill.settings.generation import EndpointSettings
from fedfill.synthesis.chat import CUT, RETRY_TEMPERATURE, TOO_LONG, Ask, Reply
from fedfill.synthesis.endpoint import CONCURRENCY, Endpoint

BYTES_PER_TOKEN = 3  # fewer than English has, as the endpoint's tokenizer is unknown
TOP_P = 0.99


class EndpointChat:
    batch_size = 1
    concurrency = CONCURRENCY
    context: int | None = None

    def __init__(self, settings: EndpointSettings, name: str) -> None:
        self.name, self._endpoint = name, Endpoint(settings, "prompts")

    def count_tokens(self, text: str) -> int:
        return math.ceil(len(text.encode()) / BYTES_PER_TOKEN)

    def reply(self, asks: Sequence[Ask]) -> list[Reply]:
        return [self._reply(ask) for ask in asks]

    def _reply(self, ask: Ask) -> Reply:
        with self._endpoint.calling():
            try:
                completion = self._endpoint.client.chat.completions.create(
                    model=ask.model,
                    messages=[
                        {"role": "system", "content": ask.system},
                        {"role": "user", "content": ask.user},
                    ],
                    max_completion_tokens=ask.max_tokens,
                    temperature=RETRY_TEMPERATURE if ask.attempt else 0,
                    top_p=TOP_P,
                    seed=ask.attempt,
                )
            except openai.BadRequestError as error:
                if "context" not in error.message:  # servers share no code for it
                    raise
                return Reply(fault=TOO_LONG)
        # The library validates nothing: a proxy's HTML page arrives here as a string.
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
