"""A passing progress bar, for terminals only."""

from collections.abc import Iterable
from typing import TypeVar

from rich import progress
from rich.console import Console

Item = TypeVar("Item")

console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)


def track(items: Iterable[Item], doing: str, total: int | None = None) -> Iterable[Item]:
    if not console.is_terminal:
        return items
    return progress.track(items, doing, total, console=console, transient=True)
