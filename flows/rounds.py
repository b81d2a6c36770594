"""The flow of a round. Its graph is whatever the run's method wires."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from prefect import State, flow
from prefect.states import Cancelled
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from fedfill.base.cancellation import CancelledRunError
from fedfill.engine.graph import Scheduler, in_threads
from fedfill.engine.rounds import play
from fedfill.engine.run import Run
from fedfill.engine.sharing_out import thread_count
from fedfill.runs.redaction import Redaction
from fedfill.settings import Settings
from flows.connection import is_temporary
from tasks.steps import as_tasks

_RUN: ContextVar[Run] = ContextVar("run")


@flow(name="round", flow_run_name="round {number}")
def round_flow(folder: str, number: int) -> State[None] | None:
    run = in_hand()
    try:
        play(run, number, scheduler(run))
    except CancelledRunError:
        return Cancelled()
    return None


@contextmanager
def handing(run: Run) -> Iterator[None]:
    """To the flows called inside. It cannot be their parameter, which Prefect would store."""
    before = _RUN.set(run)
    try:
        yield
    finally:
        _RUN.reset(before)


def in_hand() -> Run:
    """Flows must come through here: Dask gets a copy of every global that a flow itself names."""
    return _RUN.get()


def scheduler(run: Run) -> Scheduler:
    """Recording a task takes longer than training several tiny clients."""
    settings = run.settings
    usual = settings.subflows or not is_temporary()
    recorded = usual if settings.tasks == "auto" else settings.tasks
    if not recorded:
        return in_threads(thread_count(settings))
    return as_tasks(Redaction.of(run.folder, settings.sharing).aliases)


def task_runner(settings: Settings) -> TaskRunner[Any]:
    return ThreadPoolTaskRunner(max_workers=thread_count(settings))
