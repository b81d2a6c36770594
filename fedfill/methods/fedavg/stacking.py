"""Which simulated clients train together. It depends on the cohort alone."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from fedfill.methods.fedavg import memory
from fedfill.modalities.run_data import RunData
from fedfill.settings import Settings
from fedfill.settings.model import SMALL_CNN

FEWEST = 4  # in a stack that is worth making
TINY = 64  # images


def stacks(settings: Settings, data: RunData[Any], names: Sequence[str]) -> list[list[str]]:
    if not data.clients or not _may_stack(settings):
        return []
    by_size = defaultdict(list)
    for name in sorted(names):
        by_size[len(data.clients[name].train)].append(name)
    most = settings.speed.batch_clients
    cut = (
        alike[start : start + most]
        for size, alike in sorted(by_size.items(), reverse=True)
        if 0 < size <= TINY
        for start in range(0, len(alike), most)
    )
    return [stack for stack in cut if len(stack) >= FEWEST]


def _may_stack(settings: Settings) -> bool:
    """Not where clients have images, state or a budget of their own to keep."""
    return (
        (settings.model.name, settings.model.code) == (SMALL_CNN, None)
        and not (settings.speed.compile or settings.speed.precision == "bfloat16")
        and not memory.is_needed(settings.training)
        and not settings.training.clip_decay
        and not settings.privacy.weights_epsilon
    )
