"""The solved head's part of its round's manifest."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel

from fedfill.runs.run_folder import RunFolder
from fedfill.training.tally import Tally


class Contest(BaseModel):
    """Right answers on a client's own samples."""

    seen: int
    alone: int  # by a head from its own sums
    together: int
    unseen: int | None = None  # by a head from the others' sums

    @property
    def is_clearly_worse(self) -> bool:
        return Gain.in_accuracy(self.seen, self.together, self.alone).clear_sign < 0


class Gain(BaseModel):
    """Scores on the same samples, of the whole head and of one that lacks some sums."""

    seen: int
    together: float
    without: float
    margin: float  # two standard errors, as if the heads were never wrong on the same sample

    @classmethod
    def in_accuracy(cls, seen: int, together: int, without: int) -> Self:
        margin = 2 * math.sqrt(2 * seen - together - without) / seen
        return cls(seen=seen, together=together / seen, without=without / seen, margin=margin)

    @classmethod
    def in_balanced_accuracy(cls, together: Tally, without: Tally) -> Self:
        return cls(
            seen=together.samples.seen,
            together=together.balanced_accuracy,
            without=without.balanced_accuracy,
            margin=2 * math.hypot(together.balanced_error, without.balanced_error),
        )

    @classmethod
    def of(cls, together: Tally, without: Tally) -> Self:
        """With several labels it is balanced, as the share that is wholly right says little."""
        if together.whole:
            return cls.in_balanced_accuracy(together, without)
        right, seen = together.counts
        return cls.in_accuracy(seen, right, without.samples.right)

    @property
    def points(self) -> float:
        return 100 * (self.together - self.without)

    @property
    def clear_sign(self) -> int:
        """Zero within the margin."""
        lead, bar = self.together - self.without, self.margin + 1e-9  # rounding must not decide
        return (lead > bar) - (lead < -bar)


class Partner(BaseModel):
    """What a client's sums add, on the test data or else on all clients' validation data."""

    overall: Gain
    balanced: Gain
    by_domain: dict[str, Gain]

    @classmethod
    def of(cls, together: Mapping[str, Tally], without: Mapping[str, Tally]) -> Self:
        """From the two heads' counts by domain."""
        totals = Tally.total(together.values()), Tally.total(without.values())
        return cls(
            overall=Gain.of(*totals),
            balanced=Gain.in_balanced_accuracy(*totals),
            by_domain={name: Gain.of(own, without[name]) for name, own in together.items()},
        )


class Tried(BaseModel):
    """What a client keeps of its cross-validation, where only the total has left."""

    format: Literal[1] = 1
    round: int
    seen: int
    alone: int
    rights: list[int]  # by head
    unseen: list[int] = []  # likewise, where they are solved without any of its samples


class Solution(BaseModel):
    by_class: dict[str, int]  # the real samples that took part
    withheld: int  # by sites, for their least count
    shrinkage: float
    temperature: float
    by_client: dict[str, Contest]  # in cross-validation
    loss: float | None = None  # Brier's, there, balanced by class
    unseen: Gain | None = None  # on all their samples, each without its own client's sums
    partners: dict[str, Partner] = {}

    def never_seen(self) -> dict[str, Gain]:
        """By client. With several labels it takes `partners`, and is of held-back samples."""
        if not self.unseen:
            return {n: own.by_domain[n] for n, own in self.partners.items() if n in own.by_domain}
        return {
            name: Gain.in_accuracy(own.seen, own.together, own.unseen)
            for name, own in self.by_client.items()
            if own.unseen is not None and own.seen
        }


class NoisedSolution(BaseModel):
    by_class: dict[str, int]  # patients
    deviation: float  # of the noise on each of those counts


class Solved(BaseModel):
    solution: Solution | None = None
    noised_solution: NoisedSolution | None = None


def latest(folder: RunFolder, key: str) -> Any:
    """That part of the last manifest which has it. Each scheduled run may solve anew."""
    return next((m.details[key] for m in reversed(folder.manifests()) if key in m.details), None)
