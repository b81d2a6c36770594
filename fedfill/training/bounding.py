"""Shortening wild updates, and leaving all others bit for bit as they came.

An honest step may be far longer than the others' (they have converged), or long beside the weights
themselves (training has just begun). It is wild only where it is both.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import median_high

import torch

from fedfill.base import incidents
from fedfill.training.aggregation import as_vector, blend
from fedfill.training.classifier import Weights

WILD_RATIO = 30  # to the median of the others' steps
NEAR = 0.5  # of the weights' own length: a step within it is never wild
FAR = 10  # likewise, for tensors that are not a few SGD steps from the global ones
OUTLANDISH = 1000  # times either, where a step is wild whatever the others send


@dataclass(frozen=True)
class Gauge:
    """Tensors of one kind, whose step is measured as one vector."""

    names: Sequence[str]
    origin: torch.Tensor
    room: float
    cumulative: bool = True  # a client with more images takes more steps

    @classmethod
    def of(cls, start: Weights, names: Collection[str], share: float) -> "Gauge":
        origin = as_vector(start, names)
        return cls(list(names), origin, share * max(1, float(origin.double().norm())))

    def length(self, tensors: Weights) -> float:
        step = as_vector(tensors, self.names) - self.origin
        return float(torch.linalg.vector_norm(step, dtype=torch.float64))


def wild_shares(
    updates: Iterable[tuple[str, Weights, int]], gauges: Sequence[Gauge]
) -> dict[str, float]:
    """From each client's tensors and count: of each wild step, the share to keep."""
    counts, lengths = {}, {}
    for name, tensors, count in updates:
        counts[name], lengths[name] = count, [gauge.length(tensors) for gauge in gauges]
    by_gauge = [{name: own[index] for name, own in lengths.items()} for index in range(len(gauges))]
    kept = {}
    for name in counts:
        shares = (_share_kept(name, *pair, counts) for pair in zip(gauges, by_gauge, strict=True))
        if (share := min(shares)) < 1:
            incidents.report(
                f"{name} sent a wild update, which was cut to {share:.1g} of its size."
            )
            kept[name] = share
    return kept


def shortened(start: Weights, weights: Weights, share: float | None) -> Weights:
    return weights if share is None else blend(start, weights, share) if share else start


def _share_kept(
    name: str, gauge: Gauge, lengths: dict[str, float], counts: dict[str, int]
) -> float:
    if (own := lengths[name]) <= gauge.room:
        return 1
    others = {other: length for other, length in lengths.items() if other != name}
    if not others:
        return gauge.room / own if own > OUTLANDISH * gauge.room else 1
    expected = median_high(
        length * (max(1, counts[name] / counts[other]) if gauge.cumulative else 1)
        for other, length in others.items()
    )
    if own <= min(WILD_RATIO * expected, OUTLANDISH * gauge.room):
        return 1
    return min(median_high(others.values()), gauge.room) / own
