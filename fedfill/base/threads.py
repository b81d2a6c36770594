"""The same work on many items, several at a time."""

import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

AHEAD = 4  # items for each thread, so that one slow item leaves no other thread idle

_quiet, _quiet_threads, _counting = ExitStack(), list[int](), threading.Lock()


def in_order(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Like `map`. Few results wait in memory, and a failure or Ctrl-C waits for none."""
    pool, begun = ThreadPoolExecutor(threads), deque[Future[Result]]()
    try:
        for item in items:
            begun.append(pool.submit(work, item))
            if len(begun) > AHEAD * threads:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def without_warnings() -> Iterator[None]:
    """With Python's own way, the first thread to leave would turn them on for all."""
    with _counting:
        if not _quiet_threads:
            _quiet.enter_context(warnings.catch_warnings(action="ignore"))
        _quiet_threads.append(threading.get_ident())
    try:
        yield
    finally:
        with _counting:
            _quiet_threads.remove(threading.get_ident())
            if not _quiet_threads:
                _quiet.close()
