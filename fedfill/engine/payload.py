"""Typed tensors and values: a request, a reply, or a method's state."""

from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, Self, get_args, get_origin

import torch
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from fedfill.storage.message import Message

# Sorted, as they would be after travelling: sums over them must not depend on the way taken.
Tensors = Annotated[dict[str, torch.Tensor], AfterValidator(lambda own: dict(sorted(own.items())))]
Count = Annotated[int, Field(ge=0, le=10**9, strict=True)]


class Payload(BaseModel):
    """A field may be a tensor, `Tensors`, or a dictionary of those. Any other travels as JSON."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, extra="forbid")

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def scored(self) -> int:
        """The most held-back samples that any score in it rests on."""
        return 0

    def size(self) -> int:
        """Its bytes, without the header that names the tensors."""
        values = self.model_dump_json(exclude=set(_depths(type(self))))
        return len(values) + sum(tensor.nbytes for _, tensor in self._tensors())

    def to_message(self) -> Message:
        values = self.model_dump(mode="json", exclude=set(_depths(type(self))))
        return Message(dict(self._tensors()), values)

    @classmethod
    def from_message(cls, message: Message, classes: int | None = None) -> Self:
        """Anything of another form is a ValueError. Validators are told the number of classes."""
        tensors: dict[str, Any] = {name: {} for name, depth in _depths(cls).items() if depth}
        for key, tensor in message.tensors.items():
            depth = _depths(cls).get(key.partition("/")[0])
            if depth is None or key.count("/") < depth:
                raise ValueError("it has a tensor that does not belong")
            holder, (*above, last) = tensors, key.split("/", depth)
            for name in above:
                holder = holder.setdefault(name, {})
            holder[last] = tensor
        context = None if classes is None else {"classes": classes}
        return cls.model_validate(message.fields | tensors, context=context)

    def _tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        for name in _depths(type(self)):
            yield from _flat(name, getattr(self, name))


class Empty(Payload):
    """A request that says nothing more than its name, or a reply that the work is done."""


class Counted(Payload):
    """A reply that weighs by the samples behind it. A site is held to what it has declared."""

    count: Count


@cache
def _depths(kind: type[Payload]) -> dict[str, int]:
    """Of the fields that hold tensors, within how many dictionaries."""
    found = {name: _depth(field.annotation) for name, field in kind.model_fields.items()}
    return {name: depth for name, depth in found.items() if depth is not None}


def _depth(annotation: Any) -> int | None:
    if get_origin(annotation) is Annotated:
        return _depth(get_args(annotation)[0])
    if get_origin(annotation) is dict:
        inner = _depth(get_args(annotation)[1])
        return None if inner is None else inner + 1
    return 0 if annotation is torch.Tensor else None


def _flat(name: str, value: Any) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name, value
        return
    for key, each in value.items():
        yield from _flat(f"{name}/{key}", each)
