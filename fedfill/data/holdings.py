"""What a client holds: its images, and the counts that the coordinator learns of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt

from fedfill.data.dataset import Samples
from fedfill.data.labels import class_counts

Held = TypeVar("Held", bound=Samples)


class Holdings(BaseModel):
    domains: list[str]
    train: list[NonNegativeInt]  # by class
    # How many those are, where each may have any number of labels.
    samples: NonNegativeInt | None = Field(None, exclude_if=lambda count: count is None)
    validation: NonNegativeInt
    # A site's own part. None where it keeps none for this run, and may have trained on all else.
    test: NonNegativeInt | None = Field(None, exclude_if=lambda count: count is None)
    digest: str = ""  # of all a site's images together, to tell when they change

    @property
    def count(self) -> int:
        """Of its training samples."""
        return sum(self.train) if self.samples is None else self.samples

    def by_other_classes(self, before: Sequence[str], now: Sequence[str]) -> Self:
        counts = dict(zip(before, self.train, strict=True))
        return self.model_copy(update={"train": [counts.get(name, 0) for name in now]})


@dataclass(frozen=True)
class ClientData(Generic[Held]):
    train: Held
    validation: Held

    @classmethod
    def of(cls, whole: Held, validation_fraction: float) -> Self:
        held_back = whole.held_out(validation_fraction, "validation") | whole.marked("validation")
        return cls(whole[~held_back], whole[held_back])

    def holdings(self, classes: int) -> Holdings:
        return Holdings(
            domains=sorted({*self.train.domains, *self.validation.domains}),
            train=class_counts(self.train.labels, classes).tolist(),
            samples=len(self.train) if self.train.labels.ndim == 2 else None,
            validation=len(self.validation),
        )
