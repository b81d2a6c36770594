"""Counts of right and wrong answers: all that leaves a client of its held-back images."""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationInfo, model_validator

from fedfill.base.errors import InputError
from fedfill.data.labels import Labels, agree, class_counts, members

LEAST_LEAD = 0.1  # of the way from chance to no errors
NO_ANSWER = -1  # in place of a class

Count = Annotated[int, Field(ge=0, le=10**9)]
Counts = list[Count]


class NotFiniteError(InputError):
    """A model gave no answer for some samples, and so has no score."""

    @classmethod
    def at(cls, where: str) -> Self:
        return cls(f"The model's outputs are not finite {where}, so it has no score.")


class Whole(BaseModel):
    """Counts of samples, which those of their labels do not tell."""

    seen: Count
    right: Count  # in every label
    answered: Count


class Tally(BaseModel):
    """Each list has a count per class."""

    seen: Counts
    right: Counts
    claimed: Counts
    whole: Whole | None = Field(None, exclude_if=lambda whole: whole is None)  # with several labels

    @classmethod
    def of(cls, predicted: Labels, labels: Labels, classes: int) -> Self:
        if labels.ndim == 1:
            columns = (labels, labels[predicted == labels], predicted[predicted != NO_ANSWER])
            whole = None
        else:
            said = members(predicted, classes).astype(np.int64)
            columns = (labels, labels * said, said)
            whole = Whole(
                seen=len(labels),
                right=int(agree(predicted, labels).sum()),
                answered=int((predicted[:, 0] != NO_ANSWER).sum()),
            )
        seen, right, claimed = (class_counts(each, classes).tolist() for each in columns)
        return cls(seen=seen, right=right, claimed=claimed, whole=whole)

    @classmethod
    def zero(cls, classes: int, exclusive: bool) -> Self:
        none = np.zeros(0 if exclusive else (0, classes), np.int64)
        return cls.of(none, none, classes)

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> "Tally":
        tallies = list(tallies)
        rows = np.sum([(each.seen, each.right, each.claimed) for each in tallies], axis=0).tolist()
        total = cls.model_construct(seen=rows[0], right=rows[1], claimed=rows[2])
        if wholes := [(w.seen, w.right, w.answered) for each in tallies if (w := each.whole)]:
            seen, right, answered = np.sum(wholes, axis=0).tolist()
            total.whole = Whole.model_construct(seen=seen, right=right, answered=answered)
        return total

    @property
    def samples(self) -> Whole:
        return self.whole or Whole.model_construct(
            seen=sum(self.seen), right=sum(self.right), answered=sum(self.claimed)
        )

    @property
    def counts(self) -> tuple[int, int]:
        """The samples that are wholly right, and all."""
        return self.samples.right, self.samples.seen

    @property
    def unanswered(self) -> int:
        """For how many samples the outputs were not finite. With any, the counts are no score."""
        return max(0, self.samples.seen - self.samples.answered)

    @property
    def accuracy(self) -> float:
        return self.samples.right / self.samples.seen

    @property
    def absences(self) -> list[tuple[int, int]]:
        """By class, of the samples that are not of it: those not taken for it, and all."""
        rows, count = zip(self.seen, self.right, self.claimed, strict=True), self.samples.seen
        return [(count - seen - claimed + right, count - seen) for seen, right, claimed in rows]

    @property
    def balanced_accuracy(self) -> float:
        return float(np.mean([right / seen for right, seen in self._sides()]))

    @property
    def balanced_error(self) -> float:
        """The standard error of the balanced accuracy."""
        sides = self._sides()
        return math.hypot(*((n - right) ** 0.5 / (n + 1) for right, n in sides)) / len(sides)

    def _sides(self) -> list[tuple[int, int]]:
        """Right and seen, by class. Where labels are several, to lack one is a class too."""
        having = list(zip(self.right, self.seen, strict=True))
        if not self.whole:
            return [side for side in having if side[1]]
        pairs = list(zip(having, self.absences, strict=True))
        tested = [(has, lacks) for has, lacks in pairs if has[1] and lacks[1]]
        return [side for pair in tested or pairs for side in pair if side[1]]

    @model_validator(mode="after")
    def _adds_up(self, info: ValidationInfo) -> Self:
        classes = (info.context or {}).get("classes", len(self.seen))
        rows, samples = zip(self.seen, self.right, self.claimed, strict=True), self.samples
        if len(self.seen) != classes or any(r > min(s, c) for s, r, c in rows):
            raise ValueError("the counts are impossible")
        if self.whole and (samples.right > samples.seen or min(self.absences)[0] < 0):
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


def bar_over_chance(seen: list[int], deviations: float, chance: float | None = None) -> float:
    """The balanced accuracy that guessing would not reach on so many images of each class."""
    present = [count for count in seen if count]
    chance = chance or 1 / len(present)
    deviation = math.sqrt(chance * (1 - chance) * sum(1 / n for n in present)) / len(present)
    return chance + max(LEAST_LEAD * (1 - chance), deviations * deviation)
