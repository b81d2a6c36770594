"""What FedMGP's clients and server say to each other, and what the manifests keep."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from fedfill.engine.payload import Counted, Payload, Tensors
from fedfill.engine.training_loss import Loss
from fedfill.training.tally import Tally

OWN = "own"  # a client's prompts, beside the global ones

Modality = Literal["text", "visual"]
Cosines = Annotated[list[Annotated[float, Field(ge=-1.001, le=1.001)]], Field(max_length=64)]


class Sharing(BaseModel):
    """Of one client's groups in one modality."""

    chosen: Annotated[list[Annotated[int, Field(ge=0, lt=64)]], Field(max_length=64)]  # by slot
    scores: Cosines | None  # by group
    cosines: Annotated[list[Cosines], Field(max_length=64)]  # between its groups, after training


class Trained(Counted):
    sharing: dict[Modality, Sharing] = {}
    feature_cosine: Annotated[float, Field(ge=-1.001, le=1.001)] | None = None  # between groups
    memory_lost: bool = False


class Update(Trained):
    prompts: Tensors = {}  # the groups that it chose, in the order of the slots
    loss: Loss | None = None


class Examined(Payload):
    """A client's own prompts, choosing among the base classes or among the novel ones."""

    held_back: Tally
    test: Tally | None = None

    def scored(self) -> int:
        return sum(self.held_back.seen)


class Details(BaseModel):
    """FedMGP's part of a manifest."""

    clients: dict[str, Trained] = {}
    values_uploaded: int = 0


class Slots(Payload):
    slots: Tensors = {}  # the global prompts by modality, once there are any


class State(Slots):
    initial: Tensors  # what a client begins from
    remembered: dict[str, int] = {}  # the round of each client's prompts


class Prompts(Slots):
    """The state, as far as it concerns one client."""

    initial: Tensors
    remembered: int
    test: Tensors = {}  # `pixels` and `labels` to examine its prompts on
