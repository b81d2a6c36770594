"""One round: its scratch files, the calls to its clients, and the commit that makes it count."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel

from fedfill.federation.client import Client
from fedfill.federation.run import OPEN_RUNS, Run
from fedfill.hardware import ALL_THREADS, use_threads
from fedfill.pool.stock import Stock, take_stock
from fedfill.seeds import derive_seed
from fedfill.storage.message import Message
from fedfill.storage.records import PoolChange, RoundRecord
from fedfill.storage.run_folder import CHECKPOINT_FILE, MANIFEST_FILE
from fedfill.storage.store import Record, Store

# A client's name, and the key of a message to or from it.
Mail = dict[str, str]


class Opening(BaseModel):
    cohort: list[str]
    started: float


class Outcome(BaseModel):
    excluded: dict[str, str]
    skipped: bool
    accuracy: float


class Timing(BaseModel):
    step: str
    seconds: float


@dataclass(frozen=True)
class Round:
    """Two short values, so that tasks can take it as their argument. Keys name scratch files."""

    folder: str
    number: int

    @property
    def run(self) -> Run:
        return OPEN_RUNS[self.folder]

    @property
    def files(self) -> Store:
        return self.run.folder.round(self.number)

    @property
    def scratch(self) -> Store:
        return self.files / "scratch"

    def seed(self, purpose: str) -> int:
        return derive_seed(self.run.settings.seed, self.number, purpose)

    def save(self, name: str, record: BaseModel) -> str:
        self.scratch.save(key := f"{name}.json", record)
        return key

    def load(self, key: str, kind: type[Record]) -> Record:
        return self.scratch.load(key, kind)

    def post(self, name: str, message: Message) -> str:
        return message.write(self.scratch, f"{name}.safetensors")

    def read(self, key: str) -> Message:
        return Message.read(self.scratch, key)

    def stock(self) -> Stock:
        return self.load("stock.json", Stock)

    def previous_state(self) -> Message:
        if self.number == 1:
            return self.run.method.initial_state(self.run)
        return Message.read(self.run.folder.round(self.number - 1), CHECKPOINT_FILE)

    @contextmanager
    def step(self, name: str, part: str = "server", threads: int = ALL_THREADS) -> Iterator[None]:
        """Time a step, and give it the same threads whichever worker runs it."""
        use_threads(threads)
        started = time.perf_counter()
        yield
        self.save(
            f"timings/{name}-{part}", Timing(step=name, seconds=time.perf_counter() - started)
        )

    def open(self) -> list[str]:
        """Apply new bans to the pool, and return the clients that take part."""
        folder, names = self.run.folder, list(self.run.data.clients)
        self.save("stock", take_stock(folder, self.run.ledger.advance(folder, self.number - 1)))
        random = np.random.default_rng(self.seed("cohort"))
        chosen = random.choice(len(names), self.run.settings.clients.per_round, replace=False)
        cohort = [names[index] for index in sorted(chosen)]
        self.save("opening", Opening(cohort=cohort, started=time.time()))
        return cohort

    def call(self, operation: str, requests: Mapping[str, str]) -> Mail:
        """Run an operation on simulated clients, and return the keys of their replies."""
        run, replies = self.run, {}
        threads = run.settings.threads or max(1, ALL_THREADS // 2)
        for name, request in requests.items():
            slug = run.folder.client_slug(name)
            client = Client(
                name=name,
                round=self.number,
                data=run.data.clients[name],
                state=run.folder.client(name),
                settings=run.settings,
                classifier=run.classifier,
                backends=run.backends,
            )
            with self.step(operation, slug, threads):
                reply = run.method.operations[operation](client, self.read(request))
                replies[name] = self.post(f"{operation}/{slug}", reply)
        return replies

    def commit(self, outcome: Outcome, change: PoolChange, details: dict[str, Any]) -> None:
        opening, stock = self.load("opening.json", Opening), self.stock()
        size = len(stock.pool) + len(change.added) - len(change.dropped)
        curation = {"withdrawn": stock.newly_withdrawn, "bans": stock.new_bans, "size": size}
        seconds: Counter[str] = Counter()
        for name in (self.scratch / "timings").names():
            timing = self.load(f"timings/{name}", Timing)
            seconds.update({timing.step: timing.seconds})
        manifest = RoundRecord(
            round=self.number,
            cohort=opening.cohort,
            **dict(outcome),
            seconds=time.time() - opening.started,
            seconds_by_step=seconds,
            pool=change.model_copy(update=curation),
            details=details,
        )
        self.files.save(MANIFEST_FILE, manifest)
        self.files.remove("scratch")
