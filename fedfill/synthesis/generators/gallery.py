"""Ready images or clips in place of a generator. Of an order, only the class counts."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedfill.base.errors import InputError
from fedfill.base.seeds import derive_seed
from fedfill.data import upper_folders
from fedfill.data.classes import ClassMap
from fedfill.data.contradictions import CONTRADICTED, contradicted
from fedfill.data.decoding import decode_entries
from fedfill.data.sources import read_source
from fedfill.modalities.audio import waves
from fedfill.modalities.audio.medium import Clips
from fedfill.modalities.image.decoding import decode
from fedfill.modalities.image.medium import Images
from fedfill.modalities.registry import AUDIO, MODALITIES
from fedfill.modalities.run_data import RunData
from fedfill.settings import Settings
from fedfill.synthesis.generators.drawing import Drawing, Order, Origin

SCORED = "the gallery shares it, or its patient, with test or validation data"


class Gallery:
    batch_size = 100
    concurrency = 1

    def __init__(self, source: str, classes: ClassMap, settings: Settings) -> None:
        self._kind = kind = MODALITIES[settings.data.kind]
        listing = read_source(source, kind, settings.data)
        if listing.has_upper_folders and settings.data.upper_folders == "patients":
            upper_folders.take_for_patients(listing)
        listing.keep_unscored(or_validated=True)
        listing.spell_as(classes.names)
        entries = [entry for entry in listing.entries if entry.label in classes.names]
        if lacking := sorted(set(classes.names) - {entry.label for entry in entries}):
            raise InputError(f"generator.gallery has no {kind.noun}s of: {', '.join(lacking)}.")
        # Decoding names bad files before round 1; the pixels themselves are read again on demand.
        self._range = settings.model.pixel_range
        medium = Clips(settings.audio) if kind == AUDIO else Images(1, pixel_range=self._range)
        skip = settings.data.skip_unreadable
        self._images = images = decode_entries(source, entries, classes, medium, skip, may_cut=True)
        random = np.random.default_rng(derive_seed(settings.seed, "gallery"))
        self._shelves = {
            name: random.permutation(np.flatnonzero(images.labels == index))
            for index, name in enumerate(classes.names)
        }
        self._withheld, (self._contradicted,) = np.zeros(len(images), bool), contradicted(images)
        self._left_out = +(
            listing.left_out() + Counter({CONTRADICTED: int(self._contradicted.sum())})
        )
        self.origin = Origin(backend="gallery", model=source, revision=images.fingerprint())

    def withhold(self, data: RunData[Any]) -> None:
        """Hand out nothing that models are scored on, and count it among the run's `left_out`.

        The others keep their places, by which a record finds its picture again.
        """
        self._withheld = data.reserved().touches(self._images)
        if self._withheld.all():
            raise InputError(
                f"All of generator.gallery shares its {self._kind.noun}s or patients with the test"
                " or validation data. Give other ones."
            )
        if count := int(self._withheld.sum()):
            data.left_out["are in the gallery, and overlap with test or validation data"] = count
        for reason, count in self._left_out.items():
            data.left_out[f"are in the gallery, and {reason}"] = count

    def fits(self, prompt: str) -> bool:
        return True

    def draw(self, orders: Sequence[Order]) -> list[Drawing]:
        return [self._take(order) for order in orders]

    def _take(self, order: Order) -> Drawing:
        shelf = self._shelves[order.label]
        if order.serial >= len(shelf):
            return Drawing(fault="the gallery has no more of the class")
        if self._withheld[row := shelf[order.serial]]:
            return Drawing(fault=SCORED)
        if self._contradicted[row]:
            return Drawing(fault="the gallery has it under two labels")
        content = self._images.entries[row].content
        if self._kind == AUDIO:
            return Drawing.of_sound(waves.decode(content)[:, None], waves.RATE)
        return Drawing.of(decode(content, self._range))
