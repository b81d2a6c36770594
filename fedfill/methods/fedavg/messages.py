"""The server's state, and what it and its clients say to each other."""

from typing import Annotated

from pydantic import Field

from fedfill.engine.payload import Count, Counted, Payload, Tensors
from fedfill.engine.training_loss import Loss
from fedfill.runs.records import Guarantee
from fedfill.settings.learning import Augmentation
from fedfill.settings.section import Share
from fedfill.training.classifier import Weights


class GlobalState(Payload):
    weights: Tensors
    average: Tensors = {}  # over rounds; empty unless tuning keeps one
    moments: Tensors = {}  # the server optimiser's
    drift: Tensors = {}  # the sum of the clients' memories
    updates: int = 0  # rounds that changed the weights
    remembered: dict[str, int] = {}  # the round of each client's memory

    @property
    def served(self) -> Weights:
        """What is tested and exported. Clients always train from `weights`."""
        return self.average or self.weights


class Broadcast(Payload):
    weights: Tensors
    withdrawn: list[str] = []  # synthetic images that no client may train on any more
    control: Tensors = {}  # SCAFFOLD's
    remembered: dict[str, int] = {}  # by a client's alias
    # Samples to mix into every batch: `pixels` and `labels`. They are not kept.
    synthetic: Tensors = {}
    synthetic_weight: float = 0  # of their loss
    synthetic_augmentation: Augmentation = Augmentation()
    share: Share = 1  # of a privacy budget, for all rounds of training
    rounds_before: Count = 0  # that the fall of the learning rate does not count
    # In a secure sum, a client weighs its own step by this power of its count.
    power: Share = 1
    max_count: Count | None = None


class Update(Counted):
    weights: Tensors = {}
    control: Tensors = {}  # the change in its own
    synthetic_share: Annotated[float, Field(ge=0, le=1)] = 0  # of the images that it trained on
    loss: Loss | None = None
    memory_lost: bool = False
    privacy: Guarantee = {}

    def all_tensors(self) -> Weights:
        return self.weights | as_control(self.control)


def as_control(tensors: Weights) -> Weights:
    """Under names that no weight has."""
    return {f"control/{name}": tensor for name, tensor in tensors.items()}
