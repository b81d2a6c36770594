"""Whether one model beats another on the same samples: McNemar's exact test."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, NonNegativeInt, computed_field

LEVEL = 0.05


class Paired(BaseModel):
    """How many samples each of two models got right."""

    both: NonNegativeInt
    only_first: NonNegativeInt
    only_second: NonNegativeInt
    neither: NonNegativeInt
    # On how many patients each got more right. Their samples go wrong together, so where any has
    # several, the test counts patients.
    by_patient: tuple[NonNegativeInt, NonNegativeInt] | None = None

    @classmethod
    def of(
        cls, first: NDArray[np.bool_], second: NDArray[np.bool_], groups: Sequence[str] = ()
    ) -> Self:
        """From whether each sample was right. `groups` is what `Samples.groups` gives."""
        names, rows = np.unique(groups, return_inverse=True)
        by_patient = None
        if len(names) < len(groups):
            leads = np.bincount(rows, first.astype(int) - second)
            by_patient = int((leads > 0).sum()), int((leads < 0).sum())
        neither, only_second, only_first, both = np.bincount(2 * first + second, minlength=4)
        return cls(
            both=both,
            only_first=only_first,
            only_second=only_second,
            neither=neither,
            by_patient=by_patient,
        )

    @property
    def count(self) -> int:
        return self.both + self.only_first + self.only_second + self.neither

    @property
    def accuracies(self) -> tuple[float, float]:
        first, second = self.both + self.only_first, self.both + self.only_second
        return first / self.count, second / self.count

    @computed_field  # type: ignore[prop-decorator]
    @property
    def p_value(self) -> float:
        """The chance of so uneven a split, either way, if the two were equally good."""
        from scipy.stats import binomtest  # slow to load

        wins, losses = self._wins
        return float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def winner(self) -> Literal["first", "second"] | None:
        wins, losses = self._wins
        lead = self.only_first - self.only_second
        if self.p_value >= LEVEL or lead * (wins - losses) <= 0:
            return None
        return "first" if lead > 0 else "second"

    def in_words(self, first: str, second: str, noun: str = "image") -> str:
        if not self.count:
            return f"There is no {noun} on which to compare {first} with {second}."
        ours, theirs = self.accuracies
        verdict = {
            "first": f"{first} is better than {second}",
            "second": f"{first} is worse than {second}",
            None: f"{first} is not clearly better or worse than {second}",
        }[self.winner]
        chance = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.3f}"
        patients = ", by patient" if self.by_patient else ""
        return (
            f"On the same {self.count:,} {noun}s, {verdict}: {ours:.1%} against {theirs:.1%}."
            f" It alone got {self.only_first:,} right, and the other alone {self.only_second:,}"
            f" (exact test{patients}, {chance})."
        )

    @property
    def _wins(self) -> tuple[int, int]:
        return self.by_patient or (self.only_first, self.only_second)
