"""One round: what its steps hand on, its calls to clients, and the commit that makes it count."""

import time
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel

from fedfill import incidents
from fedfill.federation.run import Run, opened
from fedfill.hardware import ALL_THREADS, release_threads, use_threads
from fedfill.pool.stock import Stock, take_stock
from fedfill.seeds import derive_seed
from fedfill.settings import Settings
from fedfill.storage.message import Message
from fedfill.storage.records import Guarantee, PoolChange, RoundRecord
from fedfill.storage.run_folder import CHECKPOINT_FILE
from fedfill.storage.store import Record, Store

SHARED = "shared/"
START = "start"

# A client's name, and the key of a message to or from it.
Mail = dict[str, str]


class Opening(BaseModel):
    cohort: list[str]
    present: int
    started: float


class Outcome(BaseModel):
    excluded: dict[str, str]
    skipped: bool
    accuracy: float | None
    validation: dict[str, tuple[int, int]] = {}
    diversity: float | None = None
    synthetic_share: float = 0
    details: dict[str, Any] = {}


@dataclass(frozen=True)
class Round:
    """Two short values, so that tasks can take it as their argument. Keys refer to the desk."""

    folder: str
    number: int

    @property
    def run(self) -> Run:
        return opened(self.folder)

    @property
    def files(self) -> Store:
        return self.run.folder.round(self.number)

    @cached_property
    def scratch(self) -> Store:
        return self.files / "scratch"

    def seed(self, purpose: str) -> int:
        return derive_seed(self.run.settings.seed, self.number, purpose)

    def save(self, name: str, record: BaseModel) -> str:
        self.run.desk.records[name] = record
        return name

    def load(self, key: str, kind: type[Record]) -> Record:
        record = self.run.desk.records[key]
        assert isinstance(record, kind)
        return record.model_copy()

    def post(self, name: str, message: Message) -> str:
        self.run.desk.put(name, message, self.scratch)
        return name

    def publish(self, name: str, message: Message) -> str:
        """Post a message that every client may read."""
        return self.post(self.published(name), message)

    def published(self, name: str) -> str:
        return SHARED + name

    def read(self, key: str) -> Message:
        return self.run.desk.get(key, self.scratch)

    def clear(self) -> None:
        self.run.desk.clear()
        self.files.remove("scratch")

    def stock(self) -> Stock:
        return self.load("stock", Stock)

    def opening(self) -> Opening:
        return self.load("opening", Opening)

    def begin_from(self, state: Message) -> None:
        """In round 1, put this in the place of the method's initial state."""
        self.post(START, state)

    def previous_state(self) -> Message:
        if START not in self.run.desk.sizes:
            self.begin_from(self._stored_state())
        return self.read(START)

    def _stored_state(self) -> Message:
        start = self.run.start
        if start.checkpoint and self.number == start.first_round:
            return Message.read(self.run.folder, start.checkpoint)
        if self.number == 1:
            return self.run.method.initial_state(self.run)
        return Message.read(self.run.folder.round(self.number - 1), CHECKPOINT_FILE)

    @contextmanager
    def step(self, name: str, threads: int = ALL_THREADS) -> Iterator[None]:
        """Time a step, and give it the same threads whichever worker runs it."""
        self.run.cancellation.check()
        use_threads(threads)
        started = time.perf_counter()
        yield
        release_threads()
        self.run.desk.spent(name, time.perf_counter() - started)

    def open(self) -> list[str]:
        """Apply new bans to the pool, and return the clients that take part."""
        run = self.run
        self.scratch.write("begun", b"")  # by which a later run sees that this one was interrupted
        ledger = run.ledger.advance(run.folder, self.number - 1)
        rewind_to = run.start.pool_round if self.number == run.start.first_round else None
        self.save("stock", take_stock(run.folder, ledger, rewind_to))
        names = run.transport.gather(self)
        cohort = draw_cohort(names, run.settings, self.number)
        self.save("opening", Opening(cohort=cohort, present=len(names), started=time.time()))
        release_threads()  # the flow's own thread only waits from here on
        return cohort

    def call(self, operation: str, requests: Mapping[str, str]) -> Mail:
        """The keys of the replies. A site that gives none is named, and left out."""
        if replies := self.run.transport.call(self, operation, requests):
            # A request that is a client's own reply does not travel again.
            sent = (requests[name] for name in replies)
            down = (key for key in sent if key.partition("/")[0] not in self.run.method.operations)
            size = self.run.desk.sizes.__getitem__
            self.run.desk.carried(sum(map(size, down)), sum(map(size, replies.values())))
        return replies

    def stacks(self, operation: str, names: Container[str]) -> list[list[str]]:
        """The groups among these clients of the cohort that can answer as one."""
        method = self.run.method
        if method.operations[operation] not in method.together:
            return []
        if any(life.holders for life in self.run.ledger.lives.values()):  # a fork's parcels
            return []
        stacks = method.stacks(self.run, self.opening().cohort)
        return [stack for stack in stacks if all(name in names for name in stack)]

    def note_privacy(self, client: str, guarantee: Guarantee) -> None:
        if guarantee:
            self.run.desk.privacy.setdefault(client, {}).update(guarantee)

    def commit(self, outcome: Outcome, change: PoolChange, details: dict[str, Any]) -> None:
        opening, stock = self.opening(), self.stock()
        size = len(stock.pool) + len(change.added) - len(change.dropped)
        curation = {"withdrawn": stock.newly_withdrawn, "restored": stock.restored}
        curation |= {"bans": stock.new_bans}
        desk = self.run.desk
        peak_memory, peak_gpu_memory = self.run.memory.take()
        manifest = RoundRecord(
            round=self.number,
            cohort=opening.cohort,
            **dict(outcome) | {"details": details | outcome.details},
            seconds=time.time() - opening.started,
            seconds_by_step=desk.seconds,
            checkpoint=self.files.seal_of(CHECKPOINT_FILE),
            pool=change.model_copy(update={**curation, "size": size}),
            holdings=self.run.transport.news(),
            privacy=dict(sorted(desk.privacy.items())),
            incidents=incidents.collect(),
            bytes_down=desk.traffic["down"],
            bytes_up=desk.traffic["up"],
            peak_memory=peak_memory,
            peak_gpu_memory=peak_gpu_memory,
        )
        self.run.folder.commit(manifest)
        self.clear()


def draw_cohort(names: list[str], settings: Settings, number: int) -> list[str]:
    random = np.random.default_rng(derive_seed(settings.seed, number, "cohort"))
    size = min(settings.clients.per_round, len(names))
    return [names[index] for index in sorted(random.choice(len(names), size, replace=False))]


@contextmanager
def between_rounds(run: Run) -> Iterator[Round]:
    """For calls to clients after the last round."""
    at = Round(run.folder.url, run.folder.rounds_done())
    try:
        yield at
    finally:
        at.clear()
