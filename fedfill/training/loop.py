"""The training loop. All that learns, at a client or at the server, goes through it."""

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

import torch

Batch = TypeVar("Batch")


class Optimiser(Protocol):
    def zero_grad(self) -> None: ...

    def step(self) -> object: ...


class LossMeter:
    """The mean loss of a sample. It stays on the device, so that no step waits for it."""

    def __init__(self) -> None:
        self._total, self._count = torch.zeros(()), 0

    def add(self, mean: torch.Tensor, count: int) -> None:
        self._total, self._count = self._total + count * mean.detach(), self._count + count

    def mean(self) -> torch.Tensor:
        return self._total / self._count


def fit(
    optimiser: Optimiser, batches: Iterable[Batch], loss: Callable[[Batch], torch.Tensor | None]
) -> None:
    """A step for each batch. A `loss` that has set all gradients itself gives None."""
    for batch in batches:
        optimiser.zero_grad()
        if (value := loss(batch)) is not None:
            value.backward()
        optimiser.step()
