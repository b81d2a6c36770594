"""Samples with their labels, in an order that depends only on their content."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedfill.data.entry import Side
from fedfill.data.labels import Labels
from fedfill.data.pixel_view import PixelView


@dataclass(frozen=True)
class Samples:
    """Parallel arrays with one row per image, clip or question."""

    labels: Labels
    domains: NDArray[np.str_]
    digests: NDArray[Any]  # of the full-size pixels, or of the samples
    entries: NDArray[np.object_]  # to read an image again at full size

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: NDArray[Any]) -> Self:
        columns: dict[str, Any] = {
            name: column.only(rows) if isinstance(column, PixelView) else column[rows]
            for name, column in vars(self).items()
        }
        return type(self)(**columns)

    def groups(self) -> list[str]:
        """What each row must not be parted from: its patient, or else its copies."""
        return [
            e.group or str(digest) for e, digest in zip(self.entries, self.digests, strict=True)
        ]

    def shares_of_a_patient(self) -> NDArray[np.float64]:
        """For each row, one over the size of its group."""
        _, groups, sizes = np.unique(self.groups(), return_inverse=True, return_counts=True)
        return 1 / sizes[groups]

    def held_out(self, fraction: float, purpose: str) -> NDArray[np.bool_]:
        """Mark about `fraction` of the rows, each by a hash of its group or else its pixels.

        So no group or copied picture straddles the split, and new files move no old ones.
        """
        return self.draws(purpose) < fraction

    def draws(self, purpose: str) -> NDArray[np.float64]:
        """From 0 to 1, and the same within a group."""
        draws = (hashlib.sha256(f"{purpose}/{key}".encode()).digest()[:4] for key in self.groups())
        return np.array([int.from_bytes(draw) / 2**32 for draw in draws])

    def marked(self, side: Side) -> NDArray[np.bool_]:
        """The rows that their source puts on that side."""
        return np.array([entry.side == side for entry in self.entries], dtype=bool)

    def fingerprint(self) -> str:
        rows = zip(self.digests.tolist(), self.entries, strict=True)
        content = [(digest, entry.label, entry.domain, entry.group) for digest, entry in rows]
        held_back = np.flatnonzero(self.marked("validation")).tolist()
        return hashlib.sha256(repr([*content, *held_back]).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Dataset(Samples):
    pixels: PixelView  # (n, size, size, 3), or for clips (n, frames, mels, 1)
