"""A client's spent privacy budget. Each expense is on disk before anything is computed from it.

Expenses are only ever added. A repeated round pays again, as its first try may have left.
"""

import secrets
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from fedfill.storage.store import Store

PREFIX = "privacy-"


@dataclass(frozen=True)
class Steps:
    """Of DP-SGD."""

    noise: float  # its deviation, over the clipping norm
    sample_rate: float
    count: int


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


@dataclass(frozen=True)
class Books:
    folder: Store

    def add(self, expense: Expense) -> None:
        key = f"{PREFIX}{secrets.token_hex(8)}.json"
        self.folder.save(key, expense)
        self.folder.sync(key)

    def steps(self) -> list[Steps]:
        counts: Counter[tuple[float, float]] = Counter()
        for steps in filter(None, (each.steps for each in self._expenses())):
            counts[steps.noise, steps.sample_rate] += steps.count
        return [Steps(*kind, count) for kind, count in counts.items()]

    def releases(self) -> list[Release]:
        return [each.release for each in self._expenses() if each.release]

    def _expenses(self) -> list[Expense]:
        names = filter(lambda name: name.startswith(PREFIX), self.folder.names())
        return [self.folder.load(name, Expense) for name in names]
