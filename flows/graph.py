"""Submitting a flow's tasks, and waiting for them."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

from prefect import State, Task
from prefect.futures import PrefectFuture
from prefect.states import Cancelled

from fedfill.federation.round import Mail, Round
from fedfill.methods.stacking import shares
from fedfill.settings import Settings
from flows.connection import is_temporary

MAX_CLIENT_TASKS = 16

Result = TypeVar("Result")
Pending = PrefectFuture[Result] | Future[Result]
Key = Pending[str]

_threads = cache(ThreadPoolExecutor)  # kept, as PyTorch keeps its kernels by thread


class Graph:
    """The tasks of a round, or of the steps after the last, in the order of their submission."""

    def __init__(self, folder: str, number: int) -> None:
        self.at = Round(folder, number)
        self._futures: list[Pending[Any]] = []
        self._recorded = records_tasks(self.at.run.settings)

    def add(
        self, task: Task[..., Result], *inputs: Any, after: Sequence[Any] = ()
    ) -> Pending[Result]:
        def unrecorded() -> Any:
            _resolved(list(after))
            return task.fn(self.at, *map(_resolved, inputs))

        if self._recorded:
            self._futures.append(task.submit(self.at, *inputs, wait_for=list(after)))
        else:
            threads = _threads(thread_count(self.at.run.settings))
            self._futures.append(threads.submit(copy_context().run, unrecorded))
        return self._futures[-1]

    def at_clients(
        self, task: Task[..., Mail], names: list[str], *inputs: Any, after: Sequence[Any] = ()
    ) -> list[Pending[Mail]]:
        """One client per task where there are few, and several where there are many."""
        run = self.at.run
        count = max(MAX_CLIENT_TASKS, run.settings.workers)
        if len(names) > count and not run.settings.reaches_out:
            count = run.settings.workers  # with so many, they can be dealt evenly beforehand
        return [self.add(task, some, *inputs, after=after) for some in shares(run, names, count)]

    def finish(self) -> State[None] | None:
        """Wait for every task, then raise the first failure and not one that follows from it."""
        cancellation = self.at.run.cancellation
        try:
            for future in self._futures:
                future.exception() if isinstance(future, Future) else future.wait()
        except BaseException:  # Ctrl-C or SIGTERM, which tasks that wait for sites would not notice
            cancellation.set()
            raise
        if cancellation.is_set():
            return Cancelled()
        for future in self._futures:
            future.result()
        return None


def records_tasks(settings: Settings) -> bool:
    """Recording a task takes longer than training several tiny clients."""
    return (settings.subflows or not is_temporary()) if settings.tasks == "auto" else settings.tasks


def thread_count(settings: Settings) -> int:
    # Tasks for other machines only wait, and each needs a thread to do so while the others work.
    waiting = 3 * max(MAX_CLIENT_TASKS, settings.workers) if settings.reaches_out else 0
    return settings.workers + waiting


def _resolved(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_resolved, value))
    return value.result() if isinstance(value, Future) else value
