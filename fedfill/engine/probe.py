"""A trial of the generator before a run pays for it."""

from dataclasses import dataclass
from typing import Protocol

from fedfill.engine.round import Round
from fedfill.runs.pool.samples import SampleKey
from fedfill.settings import Settings


@dataclass(frozen=True)
class Probed:
    finding: str
    recall: dict[str, float]  # by class, of a model that has seen only what was drawn
    drawn: list[SampleKey]


class Probe(Protocol):
    def settings(self, run: Settings, images: int) -> Settings: ...

    def carry_out(self, r: Round) -> Probed: ...
