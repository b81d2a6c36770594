"""Everything about the global model that survives a round."""

from dataclasses import dataclass, field
from typing import Self

from fedfill.storage.message import Message
from fedfill.training.classifier import Weights

PARTS = ("weights", "average", "moments")


@dataclass(frozen=True)
class GlobalState:
    weights: Weights
    average: Weights = field(default_factory=dict)  # over rounds; empty unless tuning keeps one
    moments: Weights = field(default_factory=dict)  # the server optimiser's
    updates: int = 0  # rounds that changed the weights

    @property
    def served(self) -> Weights:
        """What is tested and exported. Clients always train from `weights`."""
        return self.average or self.weights

    def to_message(self) -> Message:
        tensors = {
            f"{part}/{name}": tensor.clone()  # safetensors refuses tensors that share memory
            for part in PARTS
            for name, tensor in getattr(self, part).items()
        }
        return Message(tensors, {"updates": self.updates})

    @classmethod
    def from_message(cls, message: Message) -> Self:
        parts: dict[str, Weights] = {part: {} for part in PARTS}
        for key, tensor in message.tensors.items():
            part, _, name = key.partition("/")
            parts[part][name] = tensor
        return cls(**parts, updates=message.fields["updates"])
