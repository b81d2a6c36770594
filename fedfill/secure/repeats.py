"""A site's record of the sums that it was in. Two that differ by one site show that site's term."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from fedfill.storage.store import Store

Cohort = Mapping[str, bool]  # whether each site has agreed to be exposed


class Answered(BaseModel):
    format: Literal[1] = 1
    data: str  # a digest of the site's own samples in it
    cohorts: list[dict[str, bool]] = []  # over which it was opened


@dataclass(frozen=True)
class EarlierSums:
    folder: Store

    def had_other_data(self, question: str, data: str) -> bool:
        return (answered := self._read(question)) is not None and answered.data != data

    def exposed(self, question: str, cohort: Cohort, known: Cohort) -> list[str]:
        """The sites that one more sum would give away against their will.

        `known` is what some of them say of that today.
        """
        answered = self._read(question)
        cohorts = [*(answered.cohorts if answered else ()), cohort]
        consent = {name: agreed for each in (*cohorts, known) for name, agreed in each.items()}
        names = sorted({name for each in cohorts for name in each})
        rows = np.array([[name in each for name in names] for each in cohorts], float)

        def shows(place: int) -> bool:
            """It is in some and not in others, or sums of the others' can be taken from its."""
            alone = np.vstack([rows, np.eye(len(names))[place]])
            return not rows[:, place].all() or _rank(alone) == _rank(rows)

        return [name for place, name in enumerate(names) if not consent[name] and shows(place)]

    def note(self, question: str, data: str, cohort: Cohort | None = None) -> None:
        cohorts = (self._read(question) or Answered(data=data)).cohorts
        if cohort:
            cohorts = [*(each for each in cohorts if each.keys() != cohort.keys()), dict(cohort)]
        self.folder.save(key := f"{question}.json", Answered(data=data, cohorts=cohorts))
        self.folder.sync(key)

    def _read(self, question: str) -> Answered | None:
        key = f"{question}.json"
        return self.folder.load(key, Answered) if self.folder.exists(key) else None


def _rank(rows: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(rows))
