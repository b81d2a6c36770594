"""The solved head's part of its round's manifest."""

from typing import Any, Literal

from pydantic import BaseModel

from fedfill.runs.run_folder import RunFolder


class Contest(BaseModel):
    """Right answers on a client's own samples."""

    seen: int
    alone: int  # by a head from its own sums
    together: int

    @property
    def is_clearly_worse(self) -> bool:
        """By two standard errors, even if the two heads were never wrong on the same sample."""
        errors = 2 * self.seen - self.alone - self.together
        return self.alone - self.together > 2 * errors**0.5


class Tried(BaseModel):
    """What a client keeps of its cross-validation, where only the total has left."""

    format: Literal[1] = 1
    round: int
    seen: int
    alone: int
    rights: list[int]  # by head


class Solution(BaseModel):
    by_class: dict[str, int]  # the real samples that took part
    withheld: int  # by sites, for their least count
    shrinkage: float
    temperature: float
    by_client: dict[str, Contest]  # in cross-validation


class NoisedSolution(BaseModel):
    by_class: dict[str, int]  # patients
    deviation: float  # of the noise on each of those counts


class Solved(BaseModel):
    solution: Solution | None = None
    noised_solution: NoisedSolution | None = None


def latest(folder: RunFolder, key: str) -> Any:
    """That part of the last manifest which has it. Each scheduled run may solve anew."""
    return next((m.details[key] for m in reversed(folder.manifests()) if key in m.details), None)
