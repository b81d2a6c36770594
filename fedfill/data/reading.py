"""Reading many samples, on several cores where that is quicker."""

import time
from collections.abc import Callable, Iterable, Iterator

from fedfill.base.threads import Item, Result
from fedfill.data.entry import UnreadableError
from fedfill.data.modality import UnknownRangeError

# A quicker file is mostly Python's own work, for which threads would only take turns.
SLOW_SECONDS, SLOW_IN_A_ROW = 0.002, 3
MOST_CORES = 8  # each may hold a picture of 64 megapixels

Fault = UnreadableError | UnknownRangeError


def read_each(read: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result | Fault]:
    """In their order. A sample's fault takes its place, so that all faults can be named."""

    def attempt(item: Item) -> Result | Fault:
        try:
            return read(item)
        except (UnreadableError, UnknownRangeError) as fault:
            return fault

    left, slow = iter(items), 0
    for item in left:
        started = time.perf_counter()
        outcome = attempt(item)
        slow = slow + 1 if time.perf_counter() - started > SLOW_SECONDS else 0
        yield outcome
        if slow == SLOW_IN_A_ROW:
            from fedfill.base.hardware import on_cores  # PyTorch is slow to load

            yield from on_cores(attempt, left, MOST_CORES)
