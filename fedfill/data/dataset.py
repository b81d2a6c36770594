"""Decoded images or clips with their labels, in an order that depends only on their content."""

import hashlib
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedfill.data.classes import ClassMap
from fedfill.data.entry import Entry, UnreadableError
from fedfill.data.images import Pixels
from fedfill.data.media import Medium
from fedfill.errors import InputError, bullets
from fedfill.progress import track

MAX_DECODED_BYTES = 16 * 2**30

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Samples:
    """Parallel arrays with one row per image, clip or question."""

    labels: NDArray[np.int64]
    domains: NDArray[np.str_]
    digests: NDArray[np.str_]  # of the full-size pixels, or of the samples
    entries: NDArray[np.object_]  # to read an image again at full size

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: NDArray[Any]) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def held_out(self, fraction: float, purpose: str) -> NDArray[np.bool_]:
        """Mark about `fraction` of the rows, each by a hash of its group or else its pixels.

        So no group or copied picture straddles the split, and new files move no old ones.
        """
        keys = (e.group or digest for e, digest in zip(self.entries, self.digests, strict=True))
        draws = (hashlib.sha256(f"{purpose}/{key}".encode()).digest()[:4] for key in keys)
        return np.array([int.from_bytes(draw) < fraction * 2**32 for draw in draws], dtype=bool)

    def fingerprint(self) -> str:
        rows = zip(self.digests.tolist(), self.entries, strict=True)
        content = [(digest, entry.label, entry.domain, entry.group) for digest, entry in rows]
        return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Dataset(Samples):
    pixels: Pixels  # (n, size, size, 3), or for clips (n, frames, mels, 1)


def decode_entries(
    source: str, entries: Sequence[Entry], classes: ClassMap, medium: Medium, skip_unreadable: bool
) -> Dataset:
    labels = classes.indices([entry.label for entry in entries], source)
    noun = medium.kind.noun
    if len(entries) * math.prod(medium.shape) > MAX_DECODED_BYTES:
        raise InputError(
            f"{source}: {len(entries):,} {noun}s exceed the limit of"
            f" {MAX_DECODED_BYTES // 2**30} GiB in memory. Lower {medium.size_setting}."
        )
    pixels = np.empty((len(entries), *medium.shape), dtype=np.uint8)
    digests = np.full(len(entries), "", dtype="U32")
    unreadable = []
    for row, entry in enumerate(track(entries, f"Reading {noun}s")):
        try:
            pixels[row], digests[row] = medium.read(entry.content)
        except UnreadableError as error:
            unreadable.append(f"{entry.name}: {error}")

    if unreadable:
        problem = f"{len(unreadable)} of {len(entries)} {noun}s in {source} cannot be read"
        if not skip_unreadable or len(unreadable) == len(entries):
            advice = "Mend or remove them, or set data.skip_unreadable to true"
            raise InputError(f"{problem}. {advice}:{bullets(unreadable, most=1000)}")
        logger.warning("%s and are skipped:%s", problem, bullets(unreadable))
    domains = np.array([entry.domain for entry in entries])
    order = np.lexsort((domains, labels, digests))
    everything = Dataset(labels, domains, digests, np.array(entries, dtype=object), pixels)
    return everything[order[len(unreadable) :]]  # their empty digests sort first
