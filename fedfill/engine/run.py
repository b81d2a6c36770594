"""A run in progress: its settings, data and models, loaded once per process."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from fedfill.base.cancellation import Cancellation
from fedfill.data.holdings import Holdings
from fedfill.engine.client import AnyOp, ClientOp, Reply, Request
from fedfill.engine.memory_watch import MemoryWatch
from fedfill.modalities.run_data import RunData
from fedfill.runs.pool.ledger import Ledger
from fedfill.runs.pool.members import Labelled, labelled_pixels
from fedfill.runs.pool.samples import SampleKey
from fedfill.runs.run_folder import HeldFolder
from fedfill.runs.versions import Keeper
from fedfill.secure.partner import Member
from fedfill.settings import Settings
from fedfill.synthesis.backends import Backends
from fedfill.training.classifier import Classifier

Stacks = Sequence[Sequence[str]]  # groups of simulated clients that answer as one
Due = dict[str, dict[int, list[SampleKey]]]  # synthetic images, by client and round of delivery


class Transport(Protocol):
    """How clients are reached."""

    def gather(self, number: int) -> list[str]:
        """Bring clients up to date, and return those that can be called, in their order."""
        ...

    def call(
        self,
        number: int,
        op: ClientOp[Request, Reply],
        requests: Mapping[str, Request],
        shared: bool,
        stacks: Stacks,
    ) -> Iterator[tuple[str, Reply]]:
        """A `shared` request is one that every client may read. Those that fail are named."""
        ...

    def give_back(self, due: Due) -> None:
        """Send these again. A client that is away gets them when it is next gathered."""
        ...

    def present(self) -> list[str]:
        """Those of the last gathering that have not failed since."""
        ...

    def quorum(self, of_all: bool = False) -> int:
        """The fewest clients that speak for a round's cohort, or for the whole federation."""
        ...

    def news(self) -> dict[str, Holdings]:
        """The holdings that no manifest has yet."""
        ...

    def has_other_data(self) -> bool:
        """Whether a real site of the last gathering is new, or has changed its data."""
        ...

    def consents(self) -> list[str]:
        """To repeated sums, also of sites that are away or have left."""
        ...


@dataclass(frozen=True)
class Start:
    """Budgets and early stopping count from here. A schedule, or a change, starts past round 1."""

    first_round: int = 1
    checkpoint: str | None = None  # the key of one to go on from, instead of the last round's
    pool_round: int | None = None  # likewise, the round whose pool to go on from
    after_round: int | None = None  # and whose state; 0 for the one before any round
    rounds_before: int = 0  # that `rounds` does not count
    decays_from: int = 1  # the round at which learning rates last began their fall
    budget_left: float = 1  # the share of an ε that these rounds may spend
    # The runs and rounds whose samples stay on the side that they had then.
    apart_from: Mapping[str, int] = field(default_factory=dict)


@dataclass
class Pace:
    """Lets something happen at most once in so many seconds."""

    last: float = -math.inf

    def due(self, seconds: float) -> bool:
        if is_due := time.monotonic() - self.last >= seconds:
            self.last = time.monotonic()
        return is_due


@dataclass(frozen=True)
class Loaded:
    """All that a run loads before it touches its folder."""

    settings: Settings
    data: RunData[Any]
    network: Classifier | None  # as it is before training; None where the model is a text
    backends: Backends
    operations: dict[str, AnyOp]
    stacks: Callable[[RunData[Any], Sequence[str]], Stacks]
    cancellation: Cancellation
    secure: bool  # whether its sums are
    members: dict[str, Member]  # the simulated clients, as they take part in those

    @property
    def classifier(self) -> Classifier:
        assert self.network, "the method has no blueprint"
        return self.network


@dataclass(frozen=True)
class Opened(Loaded):
    """With its folder, whose lock is held."""

    id: str
    folder: HeldFolder
    start: Start
    ledger: Ledger  # advanced as each round opens

    @property
    def last_round(self) -> int:
        return self.start.rounds_before + self.settings.rounds


@dataclass(frozen=True)
class Run(Opened):
    transport: Transport
    versioned: Pace = field(default_factory=Pace)
    memory: MemoryWatch = field(default_factory=MemoryWatch)
    _decoded: dict[tuple[str, ...], Labelled] = field(default_factory=dict)

    @cached_property
    def keeper(self) -> Keeper:
        return Keeper(self.folder, self.settings.history)

    def pool_pixels(self, keys: Sequence[SampleKey]) -> Labelled:
        """The latest are kept, as a large pool is used in every round and seldom changes."""
        if (found := self._decoded.get(ids := tuple(key.id for key in keys))) is None:
            classes, medium = self.data.classes, self.classifier.blueprint.medium
            self._decoded.clear()
            found = self._decoded[ids] = labelled_pixels(self.folder, keys, classes, medium)
        return found
