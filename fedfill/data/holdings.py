"""What a client holds: its images, and the counts that the coordinator learns of them."""

from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from fedfill.data.dataset import Samples

Held = TypeVar("Held", bound=Samples)


class Holdings(BaseModel):
    domains: list[str]
    train: list[NonNegativeInt]  # by class
    validation: NonNegativeInt
    # A site's own part. None where it keeps none for this run, and may have trained on all else.
    test: NonNegativeInt | None = Field(None, exclude_if=lambda count: count is None)
    digest: str = ""  # of all a site's images together, to tell when they change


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
            train=np.bincount(self.train.labels, minlength=classes).tolist(),
            validation=len(self.validation),
        )
