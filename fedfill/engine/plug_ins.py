"""Plug-ins: other heads for an exported model's backbone, of which a batch may get one."""

from typing import Literal, Protocol

import torch
from pydantic import BaseModel, Field

from fedfill.data.dataset import Dataset
from fedfill.storage.store import Store
from fedfill.training.classifier import Classifier


class Listing(BaseModel):
    file: str = Field(pattern=r"^[0-9a-f]+\.safetensors$")
    count: int
    noise: float
    made_from: str  # a digest of its settings and its client's counts
    since: int  # the version that first had it
    covered_by: str | None = None  # the plug-in in whose favour it was pruned


class Index(BaseModel):
    """What is in a model's plugins/ folder. A method adds what it chooses by."""

    format: Literal[1] = 1
    backbone: str  # the start of the SHA-256 of model.safetensors
    version: int = 0
    plug_ins: dict[str, Listing] = {}


class PlugIns(Protocol):
    """Those of one model's folder. Wherever a name is None, it means the global head."""

    backbone: Classifier
    stale: bool  # what is stored belongs to another backbone, and so this began empty

    def __init__(self, model: Store, backbone: Classifier) -> None: ...

    @property
    def index(self) -> Index: ...

    def in_use(self) -> list[str]:
        """Those that can be chosen."""
        ...

    def best_for(self, features: torch.Tensor) -> str | None: ...

    def logits(self, name: str | None, features: torch.Tensor) -> torch.Tensor: ...

    def train(self, name: str, data: Dataset) -> None: ...

    def publish(self) -> None:
        """Make the changes to the index count, as a new version if there are any."""
        ...
