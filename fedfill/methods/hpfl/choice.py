"""Choosing a plug-in for each batch. Markers pass by one at a time, and none is kept."""

from collections.abc import Iterable, Sequence
from typing import Self

import torch
from pydantic import BaseModel, ConfigDict

from fedfill.methods.hpfl.markers import Marker, total_variance
from fedfill.methods.hpfl.selectors import SELECTORS
from fedfill.methods.hpfl.settings import HpflSettings, SelectorName

MOST_BATCH_ROWS = 1000  # of a larger batch, these many stand for the whole
SAMPLING_MARGIN = 2


class Rule(BaseModel):
    """How a store chooses."""

    selector: SelectorName = "mmd"
    bandwidth: float | None = None
    fallback: float | None = None
    centre: list[float] = []  # the mean feature of all clients' data

    @classmethod
    def of(cls, markers: Iterable[tuple[Marker, int]], settings: HpflSettings) -> Self:
        """Each marker comes with the number of samples that it stands for."""
        total, sums, squares = 0, torch.zeros((), dtype=torch.float64), 0.0
        for marker, count in markers:
            total += count
            sums = sums + count * marker.rows.double().mean(0)
            squares += count * float(marker.rows.double().square().sum(1).mean())
        if not total:
            return cls()
        centre = sums / total
        mean_distance = 2 * (squares / total - float(centre.square().sum()))
        return cls(
            selector=settings.selector,
            bandwidth=max(mean_distance, 1e-6) if settings.bandwidth == "shared" else None,
            fallback=settings.fallback,
            centre=centre.tolist(),
        )


class Choice(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    nearest: str
    score: float
    resembles: bool

    @property
    def plug_in(self) -> str | None:
        """None is the global head."""
        return self.nearest if self.resembles else None

    def rank(self) -> tuple[float, str]:
        return self.score, self.nearest


def choose(
    batches: Sequence[torch.Tensor], markers: Iterable[tuple[str, Marker]], rule: Rule
) -> list[Choice]:
    """The lowest score wins, and of equal ones the first name."""
    centre, best = torch.tensor(rule.centre), dict[int, Choice]()
    thinned = [_thinned(batch) for batch in batches]
    for name, marker in markers:
        for place, score in enumerate(
            map(SELECTORS[rule.selector](marker.rows, rule.bandwidth), thinned)
        ):
            if place not in best or (score, name) < best[place].rank():
                like = rule.fallback is None or resembles(
                    batches[place], marker, centre, rule.fallback
                )
                best[place] = Choice(nearest=name, score=score, resembles=like)
    return list(best.values())


def resembles(batch: torch.Tensor, marker: Marker, centre: torch.Tensor, tolerance: float) -> bool:
    """Whether the batch's mean is near the marker's, and nearer to it than to everyone's."""
    mean = batch.mean(0)
    gap, to_everyone = (
        float((mean - each).square().sum()) for each in (marker.rows.mean(0), centre)
    )
    spread, from_draw = marker.spread(), total_variance(marker.rows) / len(marker.rows)
    allowed = SAMPLING_MARGIN * (spread / len(batch) + from_draw) + tolerance * spread
    return gap - from_draw < to_everyone and gap <= allowed


def _thinned(batch: torch.Tensor) -> torch.Tensor:
    """Evenly spaced by their sums, so that the order in which they came does not matter."""
    if len(batch) <= MOST_BATCH_ROWS:
        return batch
    places = torch.linspace(0, len(batch) - 1, MOST_BATCH_ROWS).long()
    return batch[batch.sum(1).argsort()[places]]
