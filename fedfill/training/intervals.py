"""Shares with their 95% intervals. They take each sample as drawn by itself."""

import math
from collections.abc import Callable
from typing import NamedTuple

Z = 1.959964
HALVINGS = 30


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def interval(self) -> str:
        return f"{100 * self.low:.1f} to {100 * self.high:.1f}"

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.interval})"


def rate(hits: int, count: int) -> Estimate | None:
    """By Wilson (1927)."""
    return _scored(hits / count, lambda true: true * (1 - true) / count) if count else None


def area(auroc: float, positives: int, negatives: int) -> Estimate:
    """By Newcombe (2006), whose interval still has a width where the classes are fully apart."""
    others = (positives + negatives) / 2 - 1

    def variance(true: float) -> float:
        shared = (1 - true) / (2 - true) + true / (1 + true)
        return true * (1 - true) * (1 + others * shared) / (positives * negatives)

    return _scored(auroc, variance)


def _scored(seen: float, variance: Callable[[float], float]) -> Estimate:
    """The true values from which the one seen would be no surprise."""

    def end(outside: float) -> float:
        inside = seen
        for _ in range(HALVINGS):
            middle = (inside + outside) / 2
            fits = abs(middle - seen) <= Z * math.sqrt(variance(middle))
            inside, outside = (middle, outside) if fits else (inside, middle)
        return inside

    return Estimate(seen, end(0), end(1))
