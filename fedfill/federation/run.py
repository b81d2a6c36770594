"""A run in progress: its settings, data and models, loaded once per process."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import BaseModel

from fedfill.cancellation import Cancellation
from fedfill.data.holdings import Holdings
from fedfill.data.simulation import RunData
from fedfill.federation.client import Client, Equipped, Operation
from fedfill.federation.desk import Desk
from fedfill.federation.memory_watch import MemoryWatch
from fedfill.pool.ledger import Ledger
from fedfill.pool.members import Labelled, labelled_pixels
from fedfill.pool.samples import SampleKey
from fedfill.settings import Settings
from fedfill.storage.message import Message
from fedfill.storage.run_folder import HeldFolder
from fedfill.synthesis.backends import Backends

if TYPE_CHECKING:
    from fedfill.federation.round import Mail, Round


@dataclass(frozen=True)
class Method:
    """What the spine needs to know of a method. Its server steps are wired in its round flow."""

    operations: Mapping[str, Operation]
    # By operation, the fields that a site's reply must have. Validators are told the class count.
    replies: Mapping[str, type[BaseModel]]
    # Loads the models that rounds will need, and returns digests of any that shape the result.
    prepare: Callable[["Workshop"], dict[str, str]]
    initial_state: Callable[["Run"], Message]
    # Writes the final model from a checkpoint, and returns entries for summary.json.
    export: Callable[["Run", Message], dict[str, Any]]
    # The sections of these settings that it never reads, and that may therefore change on resuming.
    unread: Callable[[Settings], set[str]]
    # Whether a budget leaves nothing for another round to do.
    spent: Callable[["Run"], bool] = lambda run: False
    # For some operations, a quicker way for a stack of simulated clients to answer one request.
    together: Mapping[Operation, Callable[[Sequence[Client], Message], Iterable[Message]]] = field(
        default_factory=dict
    )
    stacks: Callable[["Workshop", Sequence[str]], list[list[str]]] = lambda run, cohort: []


class Transport(Protocol):
    """How clients are reached."""

    def gather(self, at: "Round") -> list[str]:
        """Bring clients up to date, and return those that can be called, in their order."""
        ...

    def call(self, at: "Round", operation: str, requests: Mapping[str, str]) -> "Mail": ...

    def present(self) -> list[str]:
        """Those of the last gathering that have not failed since."""
        ...

    def news(self) -> dict[str, Holdings]:
        """The holdings that no manifest has yet."""
        ...


@dataclass(frozen=True)
class Start:
    """Budgets and early stopping count from here. Only a scheduled run starts past round 1."""

    first_round: int = 1
    checkpoint: str | None = None  # the key of one to go on from, instead of the last round's
    pool_round: int | None = None  # likewise, the round whose pool to go on from


@dataclass
class Pace:
    """Lets something happen at most once in so many seconds."""

    last: float = -math.inf

    def due(self, seconds: float) -> bool:
        if is_due := time.monotonic() - self.last >= seconds:
            self.last = time.monotonic()
        return is_due


@dataclass(frozen=True)
class Workshop(Equipped):
    """All that a run loads before it touches its folder."""

    settings: Settings
    method: Method
    data: RunData[Any]
    backends: Backends
    cancellation: Cancellation


@dataclass(frozen=True)
class Run(Workshop):
    id: str
    folder: HeldFolder
    transport: Transport
    start: Start
    ledger: Ledger = field(default_factory=Ledger)  # advanced as each round opens
    desk: Desk = field(default_factory=Desk)
    versioned: Pace = field(default_factory=Pace)
    memory: MemoryWatch = field(default_factory=MemoryWatch)
    _decoded: dict[tuple[str, ...], Labelled] = field(default_factory=dict)

    def pool_pixels(self, keys: Sequence[SampleKey]) -> Labelled:
        """The latest are kept, as a large pool is used in every round and seldom changes."""
        if (found := self._decoded.get(ids := tuple(key.id for key in keys))) is None:
            classes, medium = self.data.classes, self.classifier.blueprint.medium
            self._decoded.clear()
            found = self._decoded[ids] = labelled_pixels(self.folder, keys, classes, medium)
        return found


# Tasks are given a folder's name and find the loaded run here.
OPEN_RUNS: dict[str, Run] = {}


def opened(folder: str) -> Run:
    """Flows must come through here: Dask gets a copy of every global that a flow itself names."""
    return OPEN_RUNS[folder]
