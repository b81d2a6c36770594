"""The most memory that this process held during a round."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

LOOK_SECONDS = 0.1


class MemoryWatch:
    """It samples, because the system's own peak cannot be reset between rounds."""

    def __init__(self) -> None:
        self._process, self._peak = psutil.Process(), 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(LOOK_SECONDS):
                self._look()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def take(self) -> tuple[int, int | None]:
        """The peaks in main and in CUDA memory since the last call, in bytes."""
        self._look()
        peak, self._peak, on_gpu = self._peak, 0, None
        if torch.cuda.is_initialized():
            on_gpu = torch.cuda.max_memory_allocated()
            torch.cuda.reset_peak_memory_stats()
        return peak, on_gpu

    def _look(self) -> None:
        self._peak = max(self._peak, self._process.memory_info().rss)
