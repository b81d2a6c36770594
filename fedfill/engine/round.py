"""A round as a method sees it: steps at the server, and calls to clients, wired by handles."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import add
from typing import Any, TypeVar, overload

from pydantic import BaseModel

from fedfill.base.errors import InputError
from fedfill.base.hardware import ALL_THREADS, choose_device, in_turn, release_threads, use_threads
from fedfill.base.seeds import derive_seed
from fedfill.data.holdings import Holdings
from fedfill.engine.client import AnyOp, ClientOp, Reply, Request, client_threads
from fedfill.engine.graph import Graph, Handle, Job, Scheduler, Task
from fedfill.engine.payload import Payload
from fedfill.engine.run import Run, Stacks
from fedfill.engine.sharing_out import share_out
from fedfill.engine.spool import Replies, Spool
from fedfill.engine.sums.summation import Summation, Total
from fedfill.engine.sums.table import is_hidden
from fedfill.runs.pool.stock import Stock
from fedfill.runs.records import Guarantee, NoisedScore, PoolChange
from fedfill.training.tally import Tally

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
Value = TypeVar("Value")
Sink = TypeVar("Sink", bound=Replies[Any] | Summation[Any])
Step = TypeVar("Step", bound=Callable[..., Any])


def named(name: str) -> Callable[[Step], Step]:
    """For a step whose task, and whose time in the manifest, is not called after its function."""

    def rename(step: Step) -> Step:
        step.__name__ = name
        return step

    return rename


@dataclass
class Draft:
    """The round's manifest, as its steps fill it in."""

    excluded: dict[str, str] = field(default_factory=dict)
    skipped: bool = False
    accuracy: float | None = None  # on test data
    validation: dict[str, tuple[int, int]] = field(default_factory=dict)
    by_label: dict[str, Tally] = field(default_factory=dict)
    noised_validation: NoisedScore | None = None
    training_loss: float | None = None
    diversity: float | None = None
    synthetic_share: float = 0
    pool: PoolChange = field(default_factory=PoolChange)
    privacy: dict[str, Guarantee] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    seconds_by_step: Counter[str] = field(default_factory=Counter)
    bytes_down: int = 0
    bytes_up: int = 0

    def note(self, details: BaseModel) -> None:
        """Keep a method's own figures. They must hold no caption or prompt."""
        self.details.update(details.model_dump(mode="json"))

    def note_privacy(self, client: str, guarantee: Guarantee) -> None:
        if guarantee:
            self.privacy.setdefault(client, {}).update(guarantee)


class Round:
    """Each `step`, `ask` and `sum` becomes a task, and returns at once.

    After the last round there is one more of these, without a cohort, for the final scores.
    """

    def __init__(
        self,
        run: Run,
        number: int,
        scheduler: Scheduler,
        cohort: Sequence[str] = (),
        stock: Stock | None = None,
    ) -> None:
        self.run, self.settings, self.number, self.cohort = run, run.settings, number, list(cohort)
        self.stock = stock or Stock()  # the pool as the round found it
        self.present, self.started = run.transport.present(), time.time()
        self.news = run.transport.news()  # of clients that are new, or whose data changed
        self.files, self.draft = run.folder.round(number), Draft()
        self.scratch, self.graph = self.files / "scratch", Graph(scheduler, run.cancellation)
        self._spool, self._counting = Spool(self.scratch), threading.Lock()
        self._device = choose_device(run.settings.device)

    @property
    def age(self) -> int:
        """Its number for whatever falls over the rounds, which begins again after a change."""
        return self.number - self.run.start.decays_from + 1

    def holdings(self) -> dict[str, Holdings]:
        return self.run.folder.holdings() | self.news

    def seed(self, purpose: str) -> int:
        return derive_seed(self.settings.seed, self.number, purpose)

    def given(self, value: Value) -> Handle[Value]:
        return Handle(lambda: value)

    @overload
    def step(self, step: Callable[["Round"], Value], /) -> Handle[Value]: ...
    @overload
    def step(self, step: Callable[["Round", A], Value], a: Handle[A], /) -> Handle[Value]: ...
    @overload
    def step(
        self, step: Callable[["Round", A, B], Value], a: Handle[A], b: Handle[B], /
    ) -> Handle[Value]: ...
    @overload
    def step(
        self, step: Callable[["Round", A, B, C], Value], a: Handle[A], b: Handle[B], c: Handle[C], /
    ) -> Handle[Value]: ...
    @overload
    def step(
        self,
        step: Callable[["Round", A, B, C, D], Value],
        a: Handle[A],
        b: Handle[B],
        c: Handle[C],
        d: Handle[D],
        /,
    ) -> Handle[Value]: ...
    def step(self, step: Callable[..., Value], /, *inputs: Handle[Any]) -> Handle[Value]:
        """Run a function at the server, with this round and the handles' values."""
        name, box = step.__name__.replace("_", " ").strip(), []

        def job() -> None:
            with in_turn(self._device), self._timed(name, ALL_THREADS):
                box.append(step(self, *(each.peek() for each in inputs)))

        task = self.graph.add(Job(name, job), [task for each in inputs for task in each.tasks])
        return Handle(lambda: box[0], [task])

    def ask(
        self,
        op: ClientOp[Request, Reply],
        clients: Sequence[str],
        request: Handle[Request | None],
        after: Handle[Mapping[str, object]] | None = None,
    ) -> Handle[Replies[Reply]]:
        """Send the clients one request, unless it is None. Any other client may read it too.

        With `after`, each is asked as soon as it has answered that, and only if it has.
        """

        def requests(some: Sequence[str]) -> dict[str, Request]:
            due = [name for name in some if after is None or name in after.peek()]
            return dict.fromkeys(due, sent) if (sent := request.peek()) else {}

        return self._fan_out(op, clients, requests, request, after, True, self._replies(op))

    def ask_each(
        self,
        op: ClientOp[Request, Reply],
        clients: Sequence[str],
        write: Callable[["Round", str, A], Request | None],
        source: Handle[A],
    ) -> Handle[Replies[Reply]]:
        """Send each client the request, if any, that `write` makes for it alone."""

        def requests(some: Sequence[str]) -> dict[str, Request]:
            return {name: sent for name in some if (sent := write(self, name, source.peek()))}

        return self._fan_out(op, clients, requests, source, None, False, self._replies(op))

    def sum(
        self, op: ClientOp[Request, Reply], clients: Sequence[str], request: Handle[Request | None]
    ) -> Handle[Reply | None]:
        """As `ask`, but the method gets only the replies' sum. None if there is none."""
        total = self.total(op, clients, request)
        return Handle(lambda: total.peek().value, total.tasks)

    def total(
        self,
        op: ClientOp[Request, Reply],
        clients: Sequence[str],
        request: Handle[Request | None],
        share: float = 0,
        among: Handle[Total[Any]] | None = None,
    ) -> Handle[Total[Reply]]:
        """The sum, and who is in it. It costs each client that `share` of any privacy budget.

        If the operation is `summed`, a secure run sees no single reply. Others are added by `+`.
        A secure sum asks only the members of one that it is `among`, which the request must follow.
        """
        if not clients:
            return self.given(Total())
        if not is_hidden(op, self.run.secure):

            @named(f"sum of {op.name}")
            def add_up(r: Round, replies: Replies[Reply]) -> Total[Reply]:
                return Total(reduce(add, replies.values()) if replies else None, list(replies))

            return self.step(add_up, self.ask(op, clients, request))
        share *= self.run.start.budget_left
        summation = Summation(self.run, op, share, partial(self._call, shared=True))

        @named("agree on keys" if self.run.secure else f"prepare {op.name}")
        def begin(r: Round, request: Request | None) -> None:
            summation.open(among.peek().members if among else clients, request)

        @named(f"sum of {op.name}")
        def end(r: Round, _terms: object) -> Total[Reply]:
            total = summation.close()
            for name, guarantee in summation.privacy.items():
                r.draft.note_privacy(name, guarantee)
            return total

        begun, term = self.step(begin, request), self.run.operations[op.name]
        terms = self._fan_out(term, clients, summation.wanted, begun, None, True, summation)
        return self.step(end, Handle(terms.peek, [*begun.tasks, *terms.tasks]))

    def _replies(self, op: ClientOp[Any, Reply]) -> Replies[Reply]:
        if is_hidden(op, self.run.secure):
            raise InputError(
                f"{self.settings.method} wants each client's own reply to {op.name}, which a secure"
                " or noised sum hides. Set secure.enabled to false, or have it use `sum`."
            )
        return Replies(op.reply, self._spool)

    def _call(
        self, op: AnyOp, sent: Mapping[str, Payload], shared: bool, stacks: Stacks = ()
    ) -> Iterator[tuple[str, Any, int]]:
        sizes = {key: each.size() for key, each in {id(q): q for q in sent.values()}.items()}
        for name, reply in self.run.transport.call(self.number, op, sent, shared, stacks):
            size = reply.size()
            with self._counting:
                self.draft.bytes_down += sizes[id(sent[name])]
                self.draft.bytes_up += size
            yield name, reply, size
            self.run.cancellation.check()

    def _fan_out(
        self,
        op: AnyOp,
        clients: Sequence[str],
        requests: Callable[[Sequence[str]], Mapping[str, Payload]],
        source: Handle[object],
        after: Handle[object] | None,
        shared: bool,
        replies: Sink,
    ) -> Handle[Sink]:
        stacks = self._stacks(op, clients) if shared else []

        def job(some: Sequence[str]) -> None:
            if not (sent := requests(some)):
                return
            whole = [stack for stack in stacks if stack[0] in sent]
            turn = nullcontext() if self.settings.reaches_out else in_turn(self._device)
            with turn, self._timed(op.name, client_threads(self.settings)):
                for name, reply, size in self._call(op, sent, shared, whole):
                    replies.add(name, reply, size)

        by_client: dict[str, Task] = {}
        for some in share_out(self.run, clients, stacks):
            own = {id(task): task for n in some if after and (task := after.by_client.get(n))}
            before = [*source.tasks, *own.values()]
            task = self.graph.add(Job(op.name, partial(job, some), some), before)
            by_client |= dict.fromkeys(some, task)
        return Handle(
            lambda: replies, [*{id(t): t for t in by_client.values()}.values()], by_client
        )

    def _stacks(self, op: AnyOp, clients: Sequence[str]) -> Stacks:
        # Images that they were sent, even in a fork's parent, make clients' sizes differ.
        if not op.together or any(life.holders for life in self.run.ledger.lives.values()):
            return []
        return self.run.stacks(self.run.data, clients)

    @contextmanager
    def _timed(self, name: str, threads: int) -> Iterator[None]:
        """A task gets the same threads whichever worker runs it."""
        self.run.cancellation.check()
        use_threads(threads, None if self.settings.threads else ALL_THREADS)
        started = time.perf_counter()
        yield
        release_threads()
        with self._counting:
            self.draft.seconds_by_step.update({name: time.perf_counter() - started})
