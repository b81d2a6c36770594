"""What a coordinator and a generator worker say to each other."""

from typing import Self

import torch
from pydantic import BaseModel

from fedfill.data.classes import ClassMap
from fedfill.data.entry import UnreadableError
from fedfill.data.modality import Medium
from fedfill.storage.message import Message
from fedfill.synthesis.generators.drawing import Drawing, Order, Origin

DRAW = "draw"


class Job(BaseModel):
    origin: Origin  # the worker checks the model against its own, and takes the numbers
    classes: ClassMap
    orders: list[Order]


class Pictures(BaseModel):
    """The files travel as tensors of bytes, as a message's JSON must stay small."""

    drawings: list[Drawing]

    def to_message(self) -> Message:
        tensors = {
            str(place): torch.frombuffer(bytearray(drawing.content), dtype=torch.uint8)
            for place, drawing in enumerate(self.drawings)
            if drawing.content
        }
        return Message(tensors, self.model_dump(exclude={"drawings": {"__all__": {"content"}}}))

    @classmethod
    def from_message(cls, message: Message, medium: Medium) -> Self:
        pictures = cls.model_validate(message.fields)
        for place, drawing in enumerate(pictures.drawings):
            try:
                if not drawing.fault:
                    drawing.content = message.tensors[str(place)].numpy().tobytes()
                    medium.read(drawing.content)
            except (KeyError, TypeError, UnreadableError):
                raise ValueError("a picture is missing or unreadable") from None
        return pictures
