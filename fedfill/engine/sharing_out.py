"""Which clients go into one task: one where there are few, and several where there are many."""

from collections.abc import Sequence

from fedfill.engine.run import Loaded, Stacks
from fedfill.settings import Settings

MOST_TASKS = 16


def share_out(run: Loaded, names: Sequence[str], stacks: Stacks) -> list[list[str]]:
    """With about equal work, the largest first. A stack stays together."""
    count = max(MOST_TASKS, run.settings.workers)
    if len(names) > count and not run.settings.reaches_out:
        count = run.settings.workers  # with so many, they can be dealt evenly beforehand
    alone = sorted(set(names).difference(*stacks))

    def work(some: Sequence[str]) -> int:
        return sum(1 + len(run.data.clients[n].train) if run.data.clients else 1 for n in some)

    tasks: list[list[str]] = [[] for _ in range(count)]
    loads = [0] * count
    for unit in sorted([*stacks, *([name] for name in alone)], key=work, reverse=True):
        tasks[lightest := loads.index(min(loads))] += unit
        loads[lightest] += work(unit)
    return sorted(filter(None, tasks), key=work, reverse=True)


def thread_count(settings: Settings) -> int:
    # Tasks for other machines only wait, and each needs a thread to do so while the others work.
    waiting = 3 * max(MOST_TASKS, settings.workers) if settings.reaches_out else 0
    return settings.workers + waiting
