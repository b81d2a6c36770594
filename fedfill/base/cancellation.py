"""Asking the threads of a run to stop at their next safe point."""

import threading


class CancelledRunError(Exception):
    def __init__(self) -> None:
        super().__init__("The run was cancelled.")


class Cancellation(threading.Event):
    def check(self) -> None:
        self.sleep(0)

    def sleep(self, seconds: float) -> None:
        if self.wait(seconds):
            raise CancelledRunError
