"""What clients are asked: for their sums, and then to try the heads that the pooled ones give."""

from functools import cached_property
from typing import Self

from fedfill.engine.payload import Count, Payload, Tensors
from fedfill.methods.frozen.by_label.ridge import Ridge
from fedfill.methods.frozen.by_label.sums import LabelSums
from fedfill.training.classifier import Weights


class Features(Payload):
    """Those of the published backbone, or after training those under these weights."""

    weights: Tensors = {}


class Trial(Features):
    """The pooled sums, for clients to try heads from."""

    count: Count
    sums: Tensors

    @classmethod
    def of(cls, pooled: LabelSums, weights: Weights) -> Self:
        tensors = pooled.tensors() | {"whole": pooled.whole}
        return cls(weights=weights, count=pooled.count, sums=tensors)

    @cached_property
    def pooled(self) -> LabelSums:
        return LabelSums(count=self.count, **self.sums)

    @cached_property
    def ridge(self) -> Ridge:
        """Simulated clients share it."""
        return Ridge.of(self.pooled)
