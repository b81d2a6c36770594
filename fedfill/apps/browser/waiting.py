"""Slow work, off the thread that serves the page."""

import asyncio
import logging
from collections.abc import Callable
from typing import TypeVar

from nicegui import ui

from fedfill.base.errors import InputError

Result = TypeVar("Result")

logger = logging.getLogger(__name__)


class Slot(ui.column):
    """A part of the page that is filled with the outcome of slow work. The latest request wins."""

    def __init__(self) -> None:
        super().__init__()
        self.classes("w-full")
        self._requests = 0

    async def fill(self, work: Callable[[], Result], show: Callable[[Result], object]) -> bool:
        """Return whether the work succeeded."""
        self._requests += 1
        request = self._requests
        with self:
            ui.linear_progress(show_value=False).props("indeterminate").classes("order-first")
        try:
            outcome: Result | InputError = await asyncio.to_thread(work)
        except InputError as error:
            outcome = error
        except OSError as error:  # a ban in a folder that is only to be read, say
            outcome = InputError(str(error))
        except Exception as error:  # or the page would seem to work on for ever
            logger.exception("The page could not be filled.")
            outcome = InputError(f"{type(error).__name__}: {error}", "The terminal has more.")
        if request == self._requests and not self.is_deleted:
            self.clear()
            with self:
                if isinstance(outcome, InputError):
                    ui.label(f"{outcome} {outcome.detail}").classes("problem text-red-700")
                else:
                    show(outcome)
        return not isinstance(outcome, InputError)


class Popup:
    """A dialog around a slot."""

    def __init__(self, classes: str) -> None:
        with ui.dialog() as self._dialog, ui.card().classes(classes).style("max-width: 95vw"):
            self.slot = Slot()

    async def open(self, work: Callable[[], Result], show: Callable[[Result], object]) -> None:
        self.slot.clear()
        self._dialog.open()
        await self.slot.fill(work, show)

    def close(self) -> None:
        self._dialog.close()
