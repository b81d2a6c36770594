"""What FedMGP's clients and server say to each other, and what the manifests keep."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from fedfill.storage.message import Message, as_part
from fedfill.training.classifier import Weights
from fedfill.training.tally import Tally

TRAIN, ADOPT, EXAMINE = "train", "adopt", "examine"
SLOTS, INITIAL = "slots", "initial"
OWN = "own"  # a client's prompts, beside the global ones

Modality = Literal["text", "visual"]
Cosines = Annotated[list[Annotated[float, Field(ge=-1.001, le=1.001)]], Field(max_length=64)]


class Sharing(BaseModel):
    """Of one client's groups in one modality."""

    chosen: Annotated[list[Annotated[int, Field(ge=0, lt=64)]], Field(max_length=64)]  # by slot
    scores: Cosines | None  # by group
    cosines: Annotated[list[Cosines], Field(max_length=64)]  # between its groups, after training


class Trained(BaseModel):
    count: Annotated[int, Field(ge=0, le=10**9, strict=True)]
    sharing: dict[Modality, Sharing] = {}
    feature_cosine: Annotated[float, Field(ge=-1.001, le=1.001)] | None = None  # between groups
    memory_lost: bool = False


class Examined(BaseModel):
    """A client's own prompts, choosing among the base classes or among the novel ones."""

    held_back: Tally
    test: Tally | None = None


class Details(BaseModel):
    """FedMGP's part of a manifest."""

    clients: dict[str, Trained] = {}
    values_uploaded: int = 0


@dataclass(frozen=True)
class State:
    initial: Weights  # what a client begins from
    slots: Weights = field(default_factory=dict)  # the global prompts, once there are any
    remembered: dict[str, int] = field(default_factory=dict)  # the round of each client's prompts

    def to_message(self) -> Message:
        tensors = as_part(INITIAL, self.initial) | as_part(SLOTS, self.slots)
        return Message(tensors, {"remembered": self.remembered})

    @classmethod
    def from_message(cls, message: Message) -> Self:
        return cls(message.part(INITIAL), message.part(SLOTS), message.fields["remembered"])

    def for_client(self, name: str) -> Message:
        return Message(self.to_message().tensors, {"remembered": self.remembered.get(name, 0)})
