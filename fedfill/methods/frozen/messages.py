"""The pooled sums that go back to clients, and the scores with which those answer."""

from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from fedfill.engine.payload import Count, Payload, Tensors
from fedfill.methods.frozen.discriminant import SHRINKAGES, Discriminant
from fedfill.methods.frozen.sums import Sums
from fedfill.training.classifier import Weights

TEMPERATURES = tuple(2 ** (step / 2) for step in range(-6, 15))
UNTESTED = SHRINKAGES.index(0.3), TEMPERATURES.index(4)  # where no client gives scores
# The heads that are tried: one for each shrinkage, and then those that synthetic samples add.
REAL = slice(0, len(SHRINKAGES))
BLENDED = slice(len(SHRINKAGES), 2 * len(SHRINKAGES))
SYNTHETIC = 2 * len(SHRINKAGES)  # from them alone


class Pooled(Payload):
    real_tensors: Tensors
    synthetic_tensors: Tensors = {}

    @classmethod
    def of(cls, real: Sums, synthetic: Sums | None = None) -> Self:
        return cls(
            real_tensors=real.tensors(), synthetic_tensors=synthetic.tensors() if synthetic else {}
        )

    @cached_property
    def real(self) -> Sums:
        return Sums.from_tensors(self.real_tensors)

    @cached_property
    def synthetic(self) -> Sums | None:
        return Sums.from_tensors(self.synthetic_tensors) if self.synthetic_tensors else None

    @cached_property
    def discriminants(self) -> list[Discriminant]:
        """The real one, and any blended one. Simulated clients share them."""
        blended = [Discriminant.of(self.real, self.synthetic)] if self.synthetic else []
        return [Discriminant.of(self.real), *blended]

    @property
    def heads(self) -> int:
        return SYNTHETIC + 1 if self.synthetic else len(SHRINKAGES)

    def head(self, place: int, temperature: float = 1) -> Weights:
        kind, shrinkage = divmod(place, len(SHRINKAGES))
        return self.discriminants[kind].head(SHRINKAGES[shrinkage], temperature)

    def without(self, own: Sums) -> Self | None:
        """As if one client had stayed away. None if no other is in it."""
        if (left := self.real.counts - own.counts).min() < 0 or not left.any():
            return None
        return self.of(self.real - own, self.synthetic)


class Trials(Payload):
    """How heads do on samples that they were solved without."""

    seen: Tensor  # by class
    right: Tensor  # by two heads and class, the samples that both get right
    loss: Tensor  # by head, temperature and class, the sum of Brier's
    unseen: Tensor  # by head, the samples that it gets right without any of their client's sums
    alone: int = 0  # right under the best head from the client's own sums

    @classmethod
    def none(cls, heads: int = 0, classes: int = 0) -> Self:
        return cls(
            seen=torch.zeros(classes),
            right=torch.zeros(heads, heads, classes),
            loss=torch.zeros(heads, len(TEMPERATURES), classes),
            unseen=torch.zeros(heads),
        )

    def __add__(self, other: Self) -> Self:
        return self.but(**{name: own + getattr(other, name) for name, own in self})

    def is_possible(self, like: "Trials") -> bool:
        own, others = ((e.seen, e.right, e.loss, e.unseen) for e in (self, like))
        if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in zip(own, others, strict=True)):
            return False
        bounds = (
            (self.right, self.seen),
            (self.loss, 2.001 * self.seen),
            (self.unseen, self.seen.sum()),
            (self.seen, 1e9),
        )
        within = all(((part >= 0) & (part <= most)).all() for part, most in bounds)
        return within and 0 <= self.alone <= self.count

    @property
    def count(self) -> int:
        return int(self.seen.sum())

    def rights(self, head: int) -> Tensor:
        return self.right[head, head]

    def balanced(self, by_class: Tensor) -> Tensor:
        """The mean over the classes seen, of the mean over each one's samples."""
        return (by_class[..., self.seen > 0].double() / self.seen[self.seen > 0]).mean(-1)

    def best(self, heads: slice) -> tuple[int, int]:
        """The head and the temperature with the least loss."""
        if not self.count:
            return heads.start + UNTESTED[0], UNTESTED[1]
        # Rounded, and a tie goes to more shrinkage: the order of a sum must not decide.
        losses = self.balanced(self.loss[heads]).round(decimals=5).flatten().flip(0)
        head, temperature = divmod(len(losses) - 1 - int(losses.argmin()), len(TEMPERATURES))
        return heads.start + head, temperature


class Chosen(Payload):
    head: Count


class OwnContest(Payload):
    seen: Count = 0
    alone: Count = 0
    together: Count = 0
    unseen: Count = 0
