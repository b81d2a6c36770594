"""The tasks of a round, and handles on what they will give."""

from collections.abc import Callable, Sequence
from concurrent import futures
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, Protocol, TypeVar

from fedfill.base.cancellation import Cancellation

Value_co = TypeVar("Value_co", covariant=True)


class Task(Protocol):
    def wait(self) -> object: ...

    def result(self) -> object:
        """Raises whatever the task did."""
        ...


@dataclass(frozen=True)
class Job:
    name: str
    work: Callable[[], None]
    clients: Sequence[str] = ()  # those that it calls


# Starts a job once the given tasks have ended. Nothing but their order passes through it.
Scheduler = Callable[[Job, Sequence[Any]], Task]


@dataclass(frozen=True)
class Handle(Generic[Value_co]):
    """A value to come. A step that takes it waits for it."""

    peek: Callable[[], Value_co]  # once the tasks have ended
    tasks: Sequence[Task] = ()
    by_client: dict[str, Task] = field(default_factory=dict)  # where each client has its own

    def result(self) -> Value_co:
        for task in self.tasks:
            task.result()
        return self.peek()


class Graph:
    def __init__(self, scheduler: Scheduler, cancellation: Cancellation) -> None:
        self._scheduler, self._cancellation = scheduler, cancellation
        self._tasks: list[Task] = []
        self._awaited: set[int] = set()

    def add(self, job: Job, after: Sequence[Task]) -> Task:
        self._awaited.update(map(id, after))
        self._tasks.append(self._scheduler(job, after))
        return self._tasks[-1]

    def loose_ends(self) -> Handle[None]:
        """The tasks that no other waits for."""
        return Handle(lambda: None, [t for t in self._tasks if id(t) not in self._awaited])

    def finish(self) -> None:
        """Wait for every task, then raise the first failure and not one that follows from it."""
        try:
            for task in self._tasks:
                task.wait()
        except BaseException:  # Ctrl-C or SIGTERM, which tasks that wait for sites would not notice
            self._cancellation.set()
            raise
        self._cancellation.check()
        for task in self._tasks:
            task.result()


_threads = cache(futures.ThreadPoolExecutor)  # kept, as PyTorch keeps its kernels by thread


@dataclass(frozen=True)
class _InThread:
    future: futures.Future[None]

    def wait(self) -> object:
        return self.future.exception()

    def result(self) -> object:
        return self.future.result()


def in_threads(count: int) -> Scheduler:
    """Without any record of the tasks."""

    def schedule(job: Job, after: Sequence[Task]) -> Task:
        def in_turn() -> None:
            Handle(job.work, after).result()

        return _InThread(_threads(count).submit(copy_context().run, in_turn))

    return schedule
