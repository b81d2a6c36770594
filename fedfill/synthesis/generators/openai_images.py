"""Pictures from OpenAI's image service, or one compatible with it. The service takes no seed."""

import base64
import binascii
from collections.abc import Sequence

import openai

from fedfill.base.errors import InputError
from fedfill.data.entry import UnreadableError
from fedfill.modalities.image.decoding import decode
from fedfill.settings.generation import GeneratorSettings
from fedfill.synthesis.endpoint import CONCURRENCY, REFUSALS, Endpoint
from fedfill.synthesis.generators.drawing import Drawing, Order, Origin


class OpenAiImages:
    batch_size = 1
    concurrency = CONCURRENCY

    def __init__(self, settings: GeneratorSettings) -> None:
        if settings.is_openai and any(mark in settings.named for mark in "/:"):
            raise InputError(
                f"generator.backend is openai, but generator.model is {settings.named}."
                " Set it to one of OpenAI's current image models."
            )
        self._endpoint = Endpoint(settings, "generator", "generator.model")
        self.origin = Origin(backend="openai", model=settings.named, size=settings.size)

    def fits(self, prompt: str) -> bool:
        return True

    def draw(self, orders: Sequence[Order]) -> list[Drawing]:
        return [self._draw_one(order) for order in orders]

    def _draw_one(self, order: Order) -> Drawing:
        side = self.origin.size
        with self._endpoint.calling():
            try:
                reply = self._endpoint.client.images.generate(
                    model=self.origin.model,
                    prompt=order.prompt,
                    size=f"{side}x{side}" if side else openai.omit,
                )
            except openai.BadRequestError as error:
                if error.code in REFUSALS:
                    return Drawing(fault="refused")
                raise
        encoded = reply.data[0].b64_json if getattr(reply, "data", None) and reply.data else None
        try:
            return Drawing.of(decode(base64.b64decode(encoded or "")))
        except (binascii.Error, UnreadableError):
            return Drawing(fault="no base64 image in the reply")
