"""What a run means to spend each client's ε on. The client's books hold whatever it asks for."""

from dataclasses import dataclass, replace
from typing import Self

SCORING_ROUNDS = 0.1


@dataclass(frozen=True)
class Allotment:
    """Shares of the budget."""

    sums: float = 0
    choice: float = 0  # between two heads
    rounds: float = 0  # scoring all of them, to stop early
    final: float = 0.05  # scoring the final model
    calibration: float = 0.05

    @property
    def training(self) -> float:
        others = self.sums + self.choice + self.rounds + self.final + self.calibration
        return max(0, round(1 - others, 9))

    def solving(self, trains_on: bool) -> Self:
        """With half of what training had for the sums, or all of it."""
        if trains_on:
            return replace(self, sums=self.training / 2)
        return replace(self, sums=self.training + self.rounds, rounds=0)
