"""Each step of a round, and each share of a call to clients, as a Prefect task with real edges."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture

# The run folder is the only state. Prefect's cache would be a second one that could disagree.
step = partial(task, cache_policy=NO_CACHE, persist_result=False)


def as_task(name: str, job: Callable[[], None], after: Sequence[Any]) -> PrefectFuture[None]:
    """The engine's `Scheduler`. No data passes through Prefect, which would inspect all of it."""
    return _named(name).submit(job, wait_for=list(after))


@cache
def _named(name: str) -> Task[..., None]:
    def run(job: Callable[[], None]) -> None:
        job()

    run.__qualname__ = name  # by which Prefect tells tasks apart
    return step(run, name=name)
