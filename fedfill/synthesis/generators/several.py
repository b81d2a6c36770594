"""A copy of a generator on each GPU. A batch goes to whichever is free."""

from collections.abc import Sequence
from queue import SimpleQueue

from fedfill.synthesis.generators.drawing import Drawing, Generator, Order


class Several:
    def __init__(self, copies: Sequence[Generator]) -> None:
        self._first, self._free = copies[0], SimpleQueue[Generator]()
        self.origin, self.batch_size = self._first.origin, self._first.batch_size
        self.concurrency = len(copies)
        for each in copies:
            self._free.put(each)

    def fits(self, prompt: str) -> bool:
        return self._first.fits(prompt)

    def draw(self, orders: Sequence[Order]) -> list[Drawing]:
        generator = self._free.get()
        try:
            return generator.draw(orders)
        finally:
            self._free.put(generator)
