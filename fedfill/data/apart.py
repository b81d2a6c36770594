"""Keeping pictures and patients on one side of a split."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fedfill.data.dataset import Samples


class Reserved:
    """The pictures and patients of data that is scored, and so must not be learnt from."""

    def __init__(self, parts: Iterable[Samples]) -> None:
        self._pictures: set[str] = set()
        self._patients: set[str] = set()
        for part in parts:
            self._pictures.update(part.digests.tolist())
            self._patients.update(key for entry in part.entries for key in entry.patients)

    def pictures_in(self, samples: Samples) -> NDArray[np.bool_]:
        return np.array([digest in self._pictures for digest in samples.digests.tolist()], bool)

    def patients_in(self, samples: Samples) -> NDArray[np.bool_]:
        return np.array([not self._patients.isdisjoint(e.patients) for e in samples.entries], bool)

    def touches(self, samples: Samples) -> NDArray[np.bool_]:
        return self.pictures_in(samples) | self.patients_in(samples)
