"""Each step of a round, and each share of a call to clients, as a Prefect task with real edges."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture

from fedfill.engine.graph import Job, Scheduler

MOST_NAMED = 3

# The run folder is the only state. Prefect's cache would be a second one that could disagree.
step = partial(task, cache_policy=NO_CACHE, persist_result=False)


def as_tasks(shown: Callable[[str], str]) -> Scheduler:
    """Clients are named as `shown`. No data passes through Prefect, which would inspect it."""

    def schedule(job: Job, after: Sequence[Any]) -> PrefectFuture[None]:
        return _named(job.name, _at([*map(shown, job.clients)])).submit(job.work, wait_for=[*after])

    return schedule


def _at(clients: list[str]) -> str:
    if len(clients) > MOST_NAMED:
        return f" at {clients[0]} and {len(clients) - 1} others"
    return f" at {', '.join(clients)}" if clients else ""


@lru_cache(maxsize=4096)
def _named(name: str, place: str) -> Task[..., None]:
    def run(job: Callable[[], None]) -> None:
        job()

    run.__qualname__ = name  # by which Prefect tells tasks apart
    return step(run, name=name + place)
