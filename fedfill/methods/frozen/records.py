"""The solved head's part of its round's manifest."""

from typing import Any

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


class Solution(BaseModel):
    by_class: dict[str, int]  # the real samples that took part
    withheld: int  # by sites, for their least count
    shrinkage: float
    temperature: float
    by_client: dict[str, Contest]  # in cross-validation


class Solved(BaseModel):
    solution: Solution | None = None


def latest(folder: RunFolder, key: str) -> Any:
    """That part of the last manifest which has it. Each scheduled run may solve anew."""
    return next((m.details[key] for m in reversed(folder.manifests()) if key in m.details), None)
