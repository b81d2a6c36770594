"""All that a linear discriminant needs to know of any number of samples."""

from collections.abc import Callable
from functools import cached_property
from operator import add, sub
from typing import Any, Self

import torch
from torch import Tensor

from fedfill.engine.payload import Counted

TOLERANCE = 1e-3


class Sums(Counted):
    counts: Tensor  # by class
    features: Tensor  # their sum, by class
    moments: Tensor  # the upper triangle of the sum of their outer products

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, classes: int) -> Self:
        """Added up in double precision, and sent in single."""
        features, (rows, columns) = features.double(), _triangle(features.shape[1])
        by_class = features.new_zeros(classes, features.shape[1]).index_add(0, labels, features)
        return cls(
            count=len(labels),
            counts=labels.bincount(minlength=classes),
            features=by_class.float(),
            moments=(features.T @ features)[rows, columns].float(),
        )

    @classmethod
    def none(cls) -> Self:
        return cls.of(torch.empty(0, 0), torch.empty(0, dtype=torch.long), 0)

    @classmethod
    def zero(cls, classes: int, width: int) -> Self:
        """In double precision, as a total is."""
        nothing = cls.of(torch.empty(0, width), torch.empty(0, dtype=torch.long), classes)
        return nothing + nothing

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        return cls(count=int(tensors["counts"].sum()), **tensors)

    def tensors(self) -> dict[str, Tensor]:
        return {"counts": self.counts, "features": self.features, "moments": self.moments}

    def __add__(self, other: Self) -> Self:
        return self._combined(other, add)

    def __sub__(self, part: Self) -> Self:
        return self._combined(part, sub)

    def _combined(self, other: Self, by: Callable[[Any, Any], Any]) -> Self:
        """Built anew, as a copy would keep the `means` of its original."""

        def wide(own: Tensor | int) -> Tensor | int:
            return own.double() if isinstance(own, Tensor) and own.is_floating_point() else own

        kind = type(self)
        return kind(**{n: by(wide(getattr(self, n)), getattr(other, n)) for n in kind.model_fields})

    @cached_property
    def means(self) -> Tensor:
        """Zero for a class without samples."""
        return self.features.double() / self.counts.clamp(min=1)[:, None]

    @property
    def freedom(self) -> int:
        """The degrees of freedom of the scatter."""
        return self.count - int(self.counts.count_nonzero())

    def scatter(self) -> Tensor:
        """Of the samples around their classes' means."""
        rows, columns = _triangle(width := self.features.shape[1])
        whole = torch.zeros(width, width, dtype=torch.float64)
        whole[rows, columns] = whole[columns, rows] = self.moments.double()
        return whole - self.features.double().T @ self.means

    def power(self) -> float:
        """The mean square of a sample's features."""
        rows, columns = _triangle(self.features.shape[1])
        return float(self.moments[rows == columns].double().mean()) / max(1, self.count)

    def fault(self, classes: int, width: int) -> str | None:
        """Why no samples could have given them."""
        shapes = (classes,), (classes, width), (width * (width + 1) // 2,)
        if (self.counts.shape, self.features.shape, self.moments.shape) != shapes:
            return "its sums have another shape"
        if self.counts.dtype != torch.long or min(counts := self.counts.tolist()) < 0:
            return "its counts are impossible"
        if sum(counts) != self.count:
            return "its counts do not add up to what it may claim"
        if not all(
            t.is_floating_point() and t.isfinite().all() for t in (self.features, self.moments)
        ):
            return "its sums are not finite"
        between = float((self.features * self.means).sum()) / width / max(1, self.count)
        if between > (1 + TOLERANCE) * self.power():
            return "its sums contradict each other"
        return None


def _triangle(width: int) -> Tensor:
    return torch.triu_indices(width, width)
