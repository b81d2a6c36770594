"""What became of every image, found by replaying the rounds' changes to the pool."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Self

from fedfill.runs.pool.members import Member
from fedfill.runs.records import PoolChange
from fedfill.runs.run_folder import RunFolder


@dataclass(slots=True)
class Life:
    label: str
    round: int
    holders: dict[str, int] = field(default_factory=dict)  # client, and the round that it got it
    reused: int = 0
    left: int | None = None  # the first round whose pool lacks it
    withdrawn: int | None = None  # the first round in which no client trains on it


@dataclass
class Ledger:
    round: int = 0
    lives: dict[str, Life] = field(default_factory=dict)  # by id, oldest first
    bans: dict[str, int] = field(default_factory=dict)  # and lifts: the round that each took effect

    def advance(self, folder: RunFolder, to: int) -> Self:
        while self.round < to:
            self.apply(folder.manifest(self.round + 1).pool)
        return self

    def apply(self, change: PoolChange) -> None:
        self.round += 1
        self.bans |= dict.fromkeys(change.bans, self.round)
        self.lives |= {each: Life(label, self.round) for each, label in change.added.items()}
        for each in change.reused:
            self.lives[each].reused += 1
        for client, ids in change.delivered.items():
            for each in ids:
                self.lives[each].holders[client] = self.round
        for each in change.restored:
            self.lives[each].left = None
        for each in change.returned:
            self.lives[each].withdrawn = None
        for each in (*change.dropped, *change.withdrawn):
            self.lives[each].left = self.lives[each].left or self.round
        for each in change.withdrawn:
            self.lives[each].withdrawn = self.round

    def pool(self, also: Container[str] = ()) -> list[Member]:
        return [
            Member(id=each, label=life.label, round=life.round, holders=tuple(life.holders))
            for each, life in self.lives.items()
            if life.left is None or each in also
        ]
