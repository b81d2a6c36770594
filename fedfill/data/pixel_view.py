"""Some rows of a large array of pixels, which may lie on disk. Only what is indexed is read."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Rows = NDArray[np.int64]


@dataclass(frozen=True)
class PixelView:
    whole: Pixels
    rows: Rows
    extra: Pixels | None = None  # a few more images, which follow the rows

    def __len__(self) -> int:
        return len(self.rows) + (0 if self.extra is None else len(self.extra))

    def __getitem__(self, places: slice | Rows) -> Pixels:
        if self.extra is None:
            return self.whole[self.rows[places]]
        places = np.arange(len(self))[places] if isinstance(places, slice) else places
        pixels, own = np.empty((len(places), *self.shape[1:]), np.uint8), places < len(self.rows)
        pixels[own] = self.whole[self.rows[places[own]]]
        pixels[~own] = self.extra[places[~own] - len(self.rows)]
        return pixels

    def __array__(self, dtype: Any = None, copy: Any = None) -> Pixels:
        return self[:]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.whole.shape[1:]

    def only(self, places: NDArray[Any]) -> "PixelView":
        return PixelView(self.whole, self.rows[places])


AnyPixels = Pixels | PixelView
