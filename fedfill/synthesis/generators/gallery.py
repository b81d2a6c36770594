"""Ready images or clips in place of a generator. Of an order, only the class counts."""

from collections.abc import Sequence

import numpy as np

from fedfill.data import audio
from fedfill.data.classes import ClassMap
from fedfill.data.decoding import decode_entries
from fedfill.data.images import decode
from fedfill.data.kinds import AUDIO, KINDS
from fedfill.data.media import Clips, Images
from fedfill.data.sources import list_entries
from fedfill.errors import InputError
from fedfill.seeds import derive_seed
from fedfill.settings import Settings
from fedfill.synthesis.generators.drawing import Drawing, Order, Origin


class Gallery:
    batch_size = 100
    concurrency = 1

    def __init__(self, source: str, classes: ClassMap, settings: Settings) -> None:
        self._kind = kind = KINDS[settings.data.kind]
        entries = [entry for entry in list_entries(source, kind) if entry.label in classes.names]
        if lacking := sorted(set(classes.names) - {entry.label for entry in entries}):
            raise InputError(f"generator.gallery has no {kind.noun}s of: {', '.join(lacking)}.")
        # Decoding names bad files before round 1; the pixels themselves are read again on demand.
        medium = Clips(settings.audio) if kind == AUDIO else Images(1)
        images = decode_entries(source, entries, classes, medium, settings.data.skip_unreadable)
        random = np.random.default_rng(derive_seed(settings.seed, "gallery"))
        self._shelves = {
            name: random.permutation(images.entries[images.labels == index])
            for index, name in enumerate(classes.names)
        }
        self.origin = Origin(backend="gallery", model=source, revision=images.fingerprint())

    def fits(self, prompt: str) -> bool:
        return True

    def draw(self, orders: Sequence[Order]) -> list[Drawing]:
        return [self._take(order) for order in orders]

    def _take(self, order: Order) -> Drawing:
        shelf = self._shelves[order.label]
        if order.serial >= len(shelf):
            return Drawing(fault="the gallery has no more of the class")
        content = shelf[order.serial].content
        if self._kind == AUDIO:
            return Drawing.of_sound(audio.decode(content)[:, None], audio.RATE)
        return Drawing.of(decode(content))
