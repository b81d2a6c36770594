"""A passing progress bar, for terminals only."""

import threading
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich import progress
from rich.console import Console

Item = TypeVar("Item")

console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
_bars = progress.Progress(console=console, transient=True)  # shared, as clients work in threads
_changing = threading.Lock()


def track(items: Iterable[Item], doing: str, total: int | None = None) -> Iterable[Item]:
    return _shown(items, doing, total) if console.is_terminal else items


def _shown(items: Iterable[Item], doing: str, total: int | None) -> Iterator[Item]:
    with _changing:
        task = _bars.add_task(doing, total=total)
        _bars.start()
    try:
        yield from _bars.track(items, total, task_id=task)
    finally:
        with _changing:
            _bars.remove_task(task)
            if not _bars.tasks:
                _bars.stop()
