"""A site's record of the sums that it was in. Two that differ by one site show that site's term.

A site that withholds its consent to that signs a *lock* with its offer: the digest of a secret.
It consents later by publishing the secret, which then speaks for it when it is gone.
"""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from fedfill.storage.store import Store

MOST_CONSENTS = 20  # of one site, which has one for each time that it has agreed

Cohort = Mapping[str, bool]  # whether each site has agreed to be exposed


class Answered(BaseModel):
    format: Literal[1] = 1
    data: str  # a digest of the site's own samples in it
    cohorts: list[dict[str, bool]] = []  # over which it was opened
    locks: dict[str, str] = {}  # of the sites in those that had not agreed


def lock_of(consent: str) -> str:
    return hashlib.sha256(f"fedfill consent {consent}".encode()).hexdigest()


@dataclass(frozen=True)
class EarlierSums:
    folder: Store

    def had_other_data(self, question: str, *same: str) -> bool:
        return (answered := self._read(question)) is not None and answered.data not in same

    def take_consents(self, question: str, consents: Collection[str]) -> None:
        """They are kept, as a site's mailbox may go after it has."""
        answered, opened = self._read(question), set(map(lock_of, consents))
        if answered and (agreed := {n for n, lock in answered.locks.items() if lock in opened}):
            for cohort in answered.cohorts:
                cohort.update(dict.fromkeys(agreed & cohort.keys(), True))
            self._write(question, answered)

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

    def note(self, question: str, data: str) -> None:
        known = self._read(question) or Answered(data=data)
        self._write(question, known.model_copy(update={"data": data}))

    def note_opening(self, question: str, cohort: Cohort, locks: Mapping[str, str]) -> None:
        known = self._read(question)
        assert known, "the term was noted as it was masked"
        known.cohorts = [*(c for c in known.cohorts if c.keys() != cohort.keys()), dict(cohort)]
        known.locks |= locks
        self._write(question, known)

    def _write(self, question: str, answered: Answered) -> None:
        self.folder.save(key := f"{question}.json", answered)
        self.folder.sync(key)

    def _read(self, question: str) -> Answered | None:
        key = f"{question}.json"
        return self.folder.load(key, Answered) if self.folder.exists(key) else None


def _rank(rows: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(rows))
