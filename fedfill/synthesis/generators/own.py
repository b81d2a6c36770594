"""Pictures from a user's own function."""

from collections.abc import Sequence

from PIL import Image

from fedfill.base.errors import InputError
from fedfill.base.own_code import blaming, digest_of_code, own_function
from fedfill.modalities.image.decoding import decode, to_png
from fedfill.synthesis.generators.drawing import Drawing, Order, Origin

SETTING = "generator.code"


class OwnGenerator:
    concurrency = 1

    def __init__(self, path: str, batch_size: int) -> None:
        self._draw, self.batch_size = own_function(SETTING, path), batch_size
        self.origin = Origin(backend="own", model=path, revision=digest_of_code(SETTING, path))

    def fits(self, prompt: str) -> bool:
        return True

    def draw(self, orders: Sequence[Order]) -> list[Drawing]:
        with blaming(SETTING, self.origin.model):
            images = list(
                self._draw(
                    prompts=[order.prompt for order in orders],
                    labels=[order.label for order in orders],
                    seeds=[order.seed for order in orders],
                )
            )
        if len(images) != len(orders) or not all(isinstance(i, Image.Image | None) for i in images):
            raise InputError(f"{SETTING} must return a PIL image, or None, for each prompt.")
        with blaming(SETTING, self.origin.model):
            return [
                Drawing.of(decode(to_png(i))) if i else Drawing(fault="declined") for i in images
            ]
