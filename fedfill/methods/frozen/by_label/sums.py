"""What clients send: their sums, and later their held-out scores in bins."""

from typing import Self

import torch
from torch import Tensor

from fedfill.engine.payload import Payload
from fedfill.methods.frozen.discriminant import SHRINKAGES
from fedfill.methods.frozen.sums import TOLERANCE, Sums

# Of scores with a deviation of 1. The samples of a rare label lie far out.
EDGES = torch.linspace(-3, 4.5, 129, dtype=torch.float64).sinh()
MIDDLES = (EDGES[:-1] + EDGES[1:]) / 2


class LabelSums(Sums):
    """A sample is in the sum of each of its labels, so those do not add up to the whole."""

    whole: Tensor  # the sum of all features

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, classes: int) -> Self:
        marks = labels.view(len(labels), classes)
        together = Sums.of(features, marks.new_zeros(len(marks)), 1)
        return cls(
            count=len(marks),
            counts=marks.sum(0),
            features=(marks.T.double() @ features.double()).float(),
            moments=together.moments,
            whole=together.features[0],
        )

    def together(self) -> Sums:
        """As if all were of one class."""
        counts, features = torch.tensor([self.count]), self.whole[None]
        return Sums(count=self.count, counts=counts, features=features, moments=self.moments)

    def fault(self, classes: int, width: int) -> str | None:
        if (self.counts.shape, self.features.shape) != ((classes,), (classes, width)):
            return "its sums have another shape"
        if found := self.together().fault(1, width):
            return found
        if self.counts.dtype != torch.long or not self.counts.clamp(0, self.count).equal(
            self.counts
        ):
            return "its counts are impossible"
        if not self.features.is_floating_point() or not self.features.isfinite().all():
            return "its sums are not finite"
        between = float((self.features * self.means).sum(1).max()) / width / max(1, self.count)
        return (
            "its sums contradict each other" if between > (1 + TOLERANCE) * self.power() else None
        )


class Histograms(Payload):
    counts: Tensor  # by shrinkage, label, whether a sample has it, and the bin of its score

    @classmethod
    def of(cls, scores: Tensor, labels: Tensor) -> Self:
        """The scores are by shrinkage, sample and label."""
        places = torch.bucketize(scores, EDGES[1:-1]) + len(MIDDLES) * labels
        counts = cls.none(labels.shape[1]).counts
        counts.flatten(2).scatter_add_(2, places.mT, counts.new_ones(places.mT.shape))
        return cls(counts=counts)

    @classmethod
    def none(cls, classes: int = 0) -> Self:
        return cls(counts=torch.zeros(len(SHRINKAGES), classes, 2, len(MIDDLES), dtype=torch.int))

    def __add__(self, other: Self) -> Self:
        return self.but(counts=self.counts + other.counts)

    def is_possible(self, classes: int, most: int) -> bool:
        like, own = self.none(classes).counts, self.counts
        if (own.shape, own.dtype) != (like.shape, like.dtype) or (own < 0).any():
            return False
        seen = own.sum(3)
        return bool((seen == seen[0]).all() and (seen.sum(2) <= most).all())
