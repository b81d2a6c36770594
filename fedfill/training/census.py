"""A model's answers and scores in bins. The counts add up, and all evidence follows from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedfill.data.labels import Labels, members
from fedfill.training.calibration import sureness
from fedfill.training.objectives import Objective
from fedfill.training.tally import Tally

MOST_CONFUSED = 1000  # classes, beyond which a confusion matrix would not fit in a reply
MOST_COUNTED = 10**9
ARRAYS = ("outcomes", "scores", "sureness", "confusion")

Array = NDArray[np.int64]


def _edges() -> NDArray[np.float64]:
    """Two points apart from 10% to 90%. Beyond, where most scores lie, they go by log odds."""
    tail = 1 / (1 + 9 ** np.geomspace(1, 16, 44)[1:])
    return np.concatenate([tail[::-1], np.linspace(0.1, 0.9, 41), 1 - tail])


EDGES = _edges()
BINS = len(EDGES) + 1
MIDDLES = (np.append(0, EDGES) + np.append(EDGES, 1)) / 2


@dataclass(frozen=True)
class Census:
    """An axis of two is for no and yes."""

    exclusive: bool  # whether each sample has just one class
    outcomes: Array  # by class, whether a sample has it, and whether the model says so
    scores: Array  # by class, whether a sample has it, and the bin of its score for it
    sureness: Array  # by whether a sample's whole answer is right, and the bin of its score
    confusion: Array  # by true and answered class; empty unless they are exclusive, and few enough

    @classmethod
    def of(cls, objective: Objective, outputs: Tensor, labels: Labels) -> Self:
        """It is empty if any output is not finite."""
        census = cls.zero(classes := outputs.shape[1], objective.exclusive)
        if not outputs.isfinite().all():
            return census
        scores = objective.probabilities(outputs.double()).numpy()
        truth, said = members(labels, classes), members(objective.predict(outputs), classes)
        for place, (has, says) in enumerate(zip(truth.T, said.T, strict=True)):
            census.outcomes[place] = np.bincount(2 * has + says, minlength=4).reshape(2, 2)
            census.scores[place] = histograms(scores[:, place], has)
        census.sureness[:] = histograms(sureness(objective, outputs), (said == truth).all(1))
        if census.confusion.size:
            np.add.at(census.confusion, (labels, said.argmax(1)), 1)
        return census

    @classmethod
    def zero(cls, classes: int, exclusive: bool) -> Self:
        side = classes if exclusive and classes <= MOST_CONFUSED else 0
        shapes = (classes, 2, 2), (classes, 2, BINS), (2, BINS), (side, side)
        return cls(exclusive, *(np.zeros(shape, np.int64) for shape in shapes))

    @classmethod
    def believed(cls, sent: Mapping[str, Tensor], tally: Tally, exclusive: bool) -> Self | None:
        """None, unless the samples of that tally could have given it."""
        like = cls.zero(len(tally.seen), exclusive).tensors()
        if _forms(sent) != _forms(like):
            return None
        if any(((each < 0) | (each > MOST_COUNTED)).any() for each in sent.values()):
            return None
        census = cls(exclusive, *(sent[name].long().numpy() for name in ARRAYS))
        return census if census._adds_up_to(tally) else None

    def tensors(self) -> dict[str, Tensor]:
        return {name: torch.from_numpy(getattr(self, name)).int() for name in ARRAYS}

    def __add__(self, other: Self) -> Self:
        return type(self)(self.exclusive, *(getattr(self, n) + getattr(other, n) for n in ARRAYS))

    def _adds_up_to(self, tally: Tally) -> bool:
        outcomes, confusion, (right, count) = self.outcomes, self.confusion, tally.counts
        by_class = tally.seen, tally.right, tally.claimed
        margins = confusion.sum(1), confusion.diagonal(), confusion.sum(0)
        pairs = (
            (outcomes.sum((1, 2)), [count] * len(outcomes)),
            ((outcomes[:, 1].sum(1), outcomes[:, 1, 1], outcomes[:, :, 1].sum(1)), by_class),
            (self.scores.sum(2), outcomes.sum(2)),
            (self.sureness.sum(1), (count - right, right)),
            (margins if confusion.size else by_class, by_class),
        )
        return all(np.array_equal(one, other) for one, other in pairs)


def _forms(tensors: Mapping[str, Tensor]) -> dict[str, object]:
    return {name: (each.shape, each.dtype) for name, each in tensors.items()}


def histograms(scores: NDArray[np.float64], holds: NDArray[np.bool_]) -> Array:
    places = np.searchsorted(EDGES, scores, side="right") + BINS * holds
    return np.bincount(places, minlength=2 * BINS).reshape(2, BINS)
