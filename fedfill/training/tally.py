"""Counts of right and wrong answers: all that leaves a client of its held-back images."""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationInfo, model_validator

from fedfill.base.errors import InputError

LEAST_LEAD = 0.1  # of the way from chance to no errors
NO_ANSWER = -1  # in place of a class

Counts = list[Annotated[int, Field(ge=0, le=10**9)]]


class NotFiniteError(InputError):
    """A model gave no answer for some samples, and so has no score."""

    @classmethod
    def at(cls, where: str) -> Self:
        return cls(f"The model's outputs are not finite {where}, so it has no score.")


class Tally(BaseModel):
    """Each list has a count per class."""

    seen: Counts
    right: Counts
    claimed: Counts

    @classmethod
    def of(cls, predicted: NDArray[np.int64], labels: NDArray[np.int64], classes: int) -> Self:
        columns = (labels, labels[predicted == labels], predicted[predicted != NO_ANSWER])
        seen, right, claimed = (np.bincount(each, minlength=classes).tolist() for each in columns)
        return cls(seen=seen, right=right, claimed=claimed)

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> "Tally":
        rows = np.sum([(each.seen, each.right, each.claimed) for each in tallies], axis=0).tolist()
        return cls.model_construct(seen=rows[0], right=rows[1], claimed=rows[2])

    @property
    def counts(self) -> tuple[int, int]:
        return sum(self.right), sum(self.seen)

    @property
    def unanswered(self) -> int:
        """For how many samples the outputs were not finite. With any, the counts are no score."""
        return max(0, sum(self.seen) - sum(self.claimed))

    @property
    def accuracy(self) -> float:
        return sum(self.right) / sum(self.seen)

    @property
    def balanced_accuracy(self) -> float:
        return float(np.mean([r / s for r, s in zip(self.right, self.seen, strict=True) if s]))

    @model_validator(mode="after")
    def _adds_up(self, info: ValidationInfo) -> Self:
        classes = (info.context or {}).get("classes", len(self.seen))
        rows = zip(self.seen, self.right, self.claimed, strict=True)
        if len(self.seen) != classes or any(r > min(s, c) for s, r, c in rows):
            raise ValueError("the counts are impossible")
        return self


Tallies = dict[str, dict[str, Tally]]  # by model, then by client


def together(sites: Iterable[str]) -> str:
    """The name under which their sum stands among single sites' tallies."""
    return " + ".join(sites)


def sites_in(names: Iterable[str]) -> set[str]:
    return {site for name in names for site in name.split(" + ")}


def site_metrics(by_site: Mapping[str, Tally]) -> dict[str, float]:
    """The values that `promotion.metric` chooses among."""
    total = Tally.total(by_site.values())
    accuracies = [tally.accuracy for tally in by_site.values()]
    return {
        "accuracy": total.accuracy,
        "balanced_accuracy": total.balanced_accuracy,
        "mean_site_accuracy": float(np.mean(accuracies)),
        "worst_site_accuracy": min(accuracies),
    }


def bar_over_chance(seen: list[int], deviations: float) -> float:
    """The balanced accuracy that guessing would not reach on so many images of each class."""
    present = [count for count in seen if count]
    chance = 1 / len(present)
    deviation = chance * math.sqrt(chance * (1 - chance) * sum(1 / count for count in present))
    return chance + max(LEAST_LEAD * (1 - chance), deviations * deviation)
