"""A client's spent privacy budget. Each expense is on disk before anything is computed from it.

Expenses are only ever added. A repeated round pays again, as its first try may have left.
"""

import math
import secrets
from collections import Counter
from dataclasses import astuple, dataclass
from typing import Literal, Self

from pydantic import BaseModel, model_validator

from fedfill.storage.store import Store
from fedfill.training.private_descent import Steps

PREFIX = "privacy-"


@dataclass(frozen=True)
class Release:
    """Of a noised histogram. Sending it again costs nothing."""

    styles: str  # a digest of the list, and of the model that sorted images into it
    scale: float
    counts: list[int]


class Expense(BaseModel):
    format: Literal[1] = 1
    steps: Steps | None = None
    release: Release | None = None

    @model_validator(mode="after")
    def _costs_something(self) -> Self:
        figures = [*astuple(self.steps)] if self.steps else []
        figures += [self.release.scale] if self.release else []
        if not figures or not all(0 < each < math.inf for each in figures):
            raise ValueError("it records no expense")
        return self


@dataclass(frozen=True)
class PrivacyBudget:
    folder: Store

    def add(self, expense: Expense) -> None:
        self._keep(f"{PREFIX}{secrets.token_hex(8)}.json", expense)

    def take_up(self, other: "PrivacyBudget") -> None:
        """An expense keeps its name, so it counts once however often it is taken up."""
        for name, expense in other.expenses().items():
            if not self.folder.exists(name):
                self._keep(name, expense)

    def steps(self) -> list[Steps]:
        counts: Counter[tuple[float, float]] = Counter()
        for steps in filter(None, (each.steps for each in self.expenses().values())):
            counts[steps.noise, steps.sample_rate] += steps.count
        return [Steps(*kind, count) for kind, count in counts.items()]

    def releases(self) -> list[Release]:
        return [each.release for each in self.expenses().values() if each.release]

    def expenses(self) -> dict[str, Expense]:
        names = filter(lambda name: name.startswith(PREFIX), self.folder.names())
        return {name: self.folder.load(name, Expense) for name in names}

    def _keep(self, name: str, expense: Expense) -> None:
        self.folder.save(name, expense)
        self.folder.sync(name)
