"""The warm start's part of round 1's manifest."""

from typing import Any

from pydantic import BaseModel

from fedfill.runs.run_folder import RunFolder


class WarmStart(BaseModel):
    """How a model that has seen only synthetic images does on the clients' validation images."""

    images: int
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    recall: dict[str, float] = {}  # by class
    bar: float | None = None  # the balanced accuracy that is clearly more than chance
    test_accuracy: float | None = None
    used: bool = False

    @property
    def useful(self) -> bool:
        return (self.balanced_accuracy or 0) >= (self.bar or 2)

    def finding(self, noun: str) -> str:
        if not self.images:
            return f"No synthetic {noun} could be had."
        if self.bar is None:
            return f"No client scored the model that learnt from the synthetic {noun}s."
        return (
            f"The synthetic {noun}s are {'useful' if self.useful else 'useless'}. A model that has"
            f" seen only {self.images:,} of them scores {self.balanced_accuracy:.1%} on clients'"
            f" validation data, balanced by class; to beat chance clearly takes {self.bar:.1%}."
        )

    def in_words(self, noun: str) -> str:
        return f"{self.finding(noun)} The warm start was {'used' if self.used else 'left out'}."


class Warmed(BaseModel):
    warm_start: WarmStart | None = None


def first_details(folder: RunFolder) -> dict[str, Any]:
    """Of the round in which today's model was begun, and so had any warm start."""
    return folder.manifest(folder.record().founded).details
