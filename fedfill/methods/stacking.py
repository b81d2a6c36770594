"""Which simulated clients train together, and in what order. It depends on the cohort alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fedfill.federation.client import Client
from fedfill.federation.run import Workshop
from fedfill.methods import memory
from fedfill.settings import Settings
from fedfill.storage.message import Message
from fedfill.training.stacked import Lesson, train_stacked

FEWEST = 4  # in a stack that is worth making
TINY = 64  # images


def stacks(run: Workshop, names: Sequence[str]) -> list[list[str]]:
    if not run.data.clients or not _may_stack(run.settings):
        return []
    by_size = defaultdict(list)
    for name in sorted(names):
        by_size[len(run.data.clients[name].train)].append(name)
    most = run.settings.speed.batch_clients
    cut = (
        alike[start : start + most]
        for size, alike in sorted(by_size.items(), reverse=True)
        if 0 < size <= TINY
        for start in range(0, len(alike), most)
    )
    return [stack for stack in cut if len(stack) >= FEWEST]


def shares(run: Workshop, names: Sequence[str], count: int) -> list[list[str]]:
    """The clients of at most so many tasks, with about equal work, the largest first."""
    together = stacks(run, names)
    alone = sorted(set(names).difference(*together))

    def work(some: Sequence[str]) -> int:
        return sum(1 + len(run.data.clients[n].train) if run.data.clients else 1 for n in some)

    tasks: list[list[str]] = [[] for _ in range(count)]
    loads = [0] * count
    for unit in sorted([*together, *([name] for name in alone)], key=work, reverse=True):
        tasks[lightest := loads.index(min(loads))] += unit
        loads[lightest] += work(unit)
    return sorted(filter(None, tasks), key=work, reverse=True)


def train_together(clients: Sequence[Client], request: Message) -> Iterator[Message]:
    first = clients[0]
    training, tuning = first.settings.training, first.settings.tuning
    lessons = [
        Lesson(c.data.train.pixels, c.data.train.labels, c.seed("training")) for c in clients
    ]
    results = train_stacked(
        first.classifier, request.part(), lessons, training, tuning, first.round
    )
    return (Message(weights, {"count": len(first.data.train)}) for weights in results)


def _may_stack(settings: Settings) -> bool:
    """Not where clients have images, state or a budget of their own to keep."""
    return (
        settings.averages_small_cnn
        and not memory.is_needed(settings.training)
        and not settings.training.clip_decay
        and not settings.privacy.weights_epsilon
        and not (settings.rehearses and settings.rehearsal.client_images)
    )
