"""A reply as one vector of numbers, and back. Every site must give one of the same form."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
import torch
from numpy.typing import NDArray

from fedfill.engine.client import Reply
from fedfill.storage.message import Message


@dataclass(frozen=True)
class Layout(Generic[Reply]):
    zero: Reply

    def __len__(self) -> int:
        return sum(each.numel() for each in _parts(self.zero))

    def flatten(self, reply: Reply) -> NDArray[np.float64]:
        parts = _parts(reply)
        if [each.shape for each in parts] != [each.shape for each in _parts(self.zero)]:
            raise ValueError("The reply has not the form that its operation declares.")
        return torch.cat([each.flatten().double() for each in parts]).numpy()

    def rebuild(self, values: NDArray[np.float64], classes: int) -> Reply:
        """A ValueError, if no replies could have that sum."""
        zero = self.zero.to_message()
        numbers, *pieces = torch.from_numpy(values).split([p.numel() for p in _parts(self.zero)])
        tensors = {
            name: (piece if like.is_floating_point() else piece.round()).to(like).view(like.shape)
            for (name, like), piece in zip(sorted(zero.tensors.items()), pieces, strict=True)
        }
        fields = _filled(zero.fields, iter(numbers.tolist()))
        return type(self.zero).from_message(Message(tensors, fields), classes)


def _parts(reply: Reply) -> list[torch.Tensor]:
    message = reply.to_message()
    numbers = torch.tensor(list(_numbers(message.fields)), dtype=torch.float64)
    return [numbers, *(tensor for _, tensor in sorted(message.tensors.items()))]


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list):
        for each in value:
            yield from _numbers(each)
    else:
        yield value


def _filled(like: Any, numbers: Iterator[float]) -> Any:
    if isinstance(like, dict):
        return {key: _filled(like[key], numbers) for key in sorted(like)}
    if isinstance(like, list):
        return [_filled(each, numbers) for each in like]
    return round(next(numbers)) if isinstance(like, int) else next(numbers)
