"""Slow work, off the thread that serves the page."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from nicegui import ui

from fedfill.base.errors import InputError

Result = TypeVar("Result")


class Slot(ui.column):
    """A part of the page that is filled with the outcome of slow work. The latest request wins."""

    def __init__(self) -> None:
        super().__init__()
        self.classes("w-full")
        self._requests = 0

    async def fill(self, work: Callable[[], Result], show: Callable[[Result], object]) -> None:
        self._requests += 1
        request = self._requests
        with self:
            ui.linear_progress(show_value=False).props("indeterminate").classes("order-first")
        try:
            outcome: Result | InputError = await asyncio.to_thread(work)
        except InputError as error:
            outcome = error
        if request == self._requests and not self.is_deleted:
            self.clear()
            with self:
                if isinstance(outcome, InputError):
                    ui.label(f"{outcome} {outcome.detail}").classes("problem text-red-700")
                else:
                    show(outcome)
