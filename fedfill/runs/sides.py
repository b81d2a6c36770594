"""Keeping samples on the side that they once had, whatever has become of their files since."""

from collections.abc import Iterable

import numpy as np

from fedfill.data.apart import Reserved
from fedfill.data.holdings import Held
from fedfill.runs.usage import Use


class Sides:
    def __init__(self, uses: Iterable[Use]) -> None:
        self._trained: set[str] = set()
        self._scored: set[str] = set()
        for use in uses:
            (self._trained if use.part == "train" else self._scored).add(use.digest)

    def trainable(self, samples: Held) -> Held:
        """Without those that were ever validated or tested on."""
        return _without(samples, self._scored)

    def scorable(self, samples: Held) -> Held:
        """Without those that were ever trained on."""
        return _without(samples, self._trained)


def _without(samples: Held, digests: set[str]) -> Held:
    """The other samples of their patients go with them."""
    listed = np.array([digest in digests for digest in samples.digests.tolist()], bool)
    return samples[~Reserved([samples[listed]]).touches(samples)] if listed.any() else samples
