"""Means over seeds, and differences between runs of the same seed."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Self

from pydantic import BaseModel
from scipy import stats

CONFIDENCE = 0.95


class Spread(BaseModel):
    mean: float
    deviation: float | None  # of the sample; None for one seed
    by_seed: list[float]

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(
            mean=fmean(values),
            deviation=stdev(values) if values[1:] else None,
            by_seed=list(values),
        )

    def __str__(self) -> str:
        return f"{100 * self.mean:.1f}" + (
            "" if self.deviation is None else f" ± {100 * self.deviation:.1f}"
        )


class Difference(BaseModel):
    mean: float
    interval: tuple[float, float] | None  # Student's t, on the seeds' differences
    by_seed: list[float]

    @classmethod
    def of(cls, values: Sequence[float], baseline: Sequence[float]) -> Self:
        gains = Spread.of([own - other for own, other in zip(values, baseline, strict=True)])
        interval, count = None, len(values)
        if gains.deviation is not None:
            reach = stats.t.ppf((1 + CONFIDENCE) / 2, count - 1) * gains.deviation / count**0.5
            interval = gains.mean - reach, gains.mean + reach
        return cls(mean=gains.mean, interval=interval, by_seed=gains.by_seed)

    def __str__(self) -> str:
        ends = (
            " ({:+.1f} to {:+.1f})".format(*(100 * end for end in self.interval))
            if self.interval
            else ""
        )
        return f"{100 * self.mean:+.1f}{ends}"
