"""A model's scores on labelled data. What it has learnt from is scored apart."""

from dataclasses import dataclass
from operator import not_
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field

from fedfill.apps.inference.lists import Lists
from fedfill.apps.inference.loaded import HeadUsed, LoadedModel
from fedfill.data.dataset import Dataset
from fedfill.data.labels import agree
from fedfill.training.metrics import Evaluation, evaluate_logits
from fedfill.training.pairing import Paired
from fedfill.training.tally import NotFiniteError

Rows = NDArray[np.bool_]


class Assessment(Evaluation):
    """The scores are of the samples that the model is not known to have learnt from."""

    # Unless there is none. They are then of all, and this says so.
    scored_on: Literal["training"] | None = Field(None, exclude_if=not_)
    trained_on: Evaluation | None = Field(None, exclude_if=not_)
    same_patients: Evaluation | None = Field(None, exclude_if=not_)  # as those, in other samples
    validated_on: int = Field(0, exclude_if=not_)  # how many of the rest steered its training
    doubt: str | None = Field(None, exclude_if=not_)  # why it may have learnt from the rest too
    against: Paired | None = Field(None, exclude_if=not_)
    doubt_of_other: str | None = Field(None, exclude_if=not_)
    head: HeadUsed | None = Field(None, exclude=True)

    def facts(self) -> dict[str, Any]:
        return self.model_dump() | (self.head.facts() if self.head else {})


@dataclass(frozen=True)
class Answered:
    """A model's outputs for each sample, and which of those it knew before."""

    model: LoadedModel
    lists: Lists
    data: Dataset
    outputs: torch.Tensor
    head: HeadUsed | None

    @classmethod
    def of(cls, model: LoadedModel, lists: Lists, data: Dataset) -> Self:
        outputs, head = model.finish(model.begin(data.pixels))
        if spoilt := int((~outputs.isfinite().all(1)).sum()):
            raise NotFiniteError.at(f"for {spoilt:,} of {len(data):,} samples")
        return cls(model, lists, data, outputs, head)

    def assess(self, other: "Answered | None" = None) -> Assessment:
        usage, new = self.lists.usage, self._new()
        trained = usage.pictures(self.data, "train")
        kindred = ~new & ~trained
        return Assessment(
            **dict(self._scores(new if new.any() else ~new)),
            scored_on=None if new.any() else "training",
            trained_on=self._scores(trained) if trained.any() else None,
            same_patients=self._scores(kindred) if kindred.any() else None,
            validated_on=int((new & usage.pictures(self.data, "validation")).sum()),
            doubt=self.lists.doubt,
            against=self._paired(other) if other else None,
            doubt_of_other=other.lists.doubt if other else None,
            head=self.head,
        )

    def _new(self) -> Rows:
        usage = self.lists.usage
        return ~(usage.pictures(self.data, "train") | usage.patients(self.data, "train"))

    def _scores(self, rows: Rows) -> Evaluation:
        classes = self.model.classifier.blueprint.classes
        return evaluate_logits(self.outputs[torch.from_numpy(rows)], self.data[rows], classes)

    def _paired(self, other: "Answered") -> Paired:
        """On what is new to both. Each has read the data in an order of its own."""
        ours, theirs = self._verdicts(), other._verdicts()
        names = ours.keys() & theirs.keys()
        shared = self.data[np.array([entry.name in names for entry in self.data.entries], bool)]
        first, second = (
            np.array([each[entry.name] for entry in shared.entries], bool)
            for each in (ours, theirs)
        )
        return Paired.of(first, second, shared.groups())

    def _verdicts(self) -> dict[str, bool]:
        """By the name of each new sample, whether the answer is right."""
        right = agree(self.model.classifier.objective.predict(self.outputs), self.data.labels)
        rows = zip(self.data.entries, right.tolist(), self._new(), strict=True)
        return {entry.name: is_right for entry, is_right, is_new in rows if is_new}
