"""A kind of data: how files and tables hold it, and what reads and shows it."""

import hashlib
import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol, Self

import numpy as np
from PIL import Image

from fedfill.base.errors import InputError
from fedfill.data.entry import Content, Entry
from fedfill.data.files import File
from fedfill.data.pixel_view import Pixels
from fedfill.settings import Settings
from fedfill.settings.data import KindName
from fedfill.settings.learning import Augmentation

if TYPE_CHECKING:
    from torch import Tensor

Augment = Callable[["Tensor"], "Tensor"]

FIRST_BYTES = 132  # as far as DICOM's signature
SIDECARS = {".csv", ".json", ".txt", ".xml"}  # often one for each sample, so not worth opening


class Medium(Protocol):
    """A modality at one size. It is a frozen value, whose `str` names its cached arrays."""

    size_setting: ClassVar[str]

    @property
    def kind(self) -> "Modality": ...

    @property
    def shape(self) -> tuple[int, int, int]: ...

    def read(self, content: Content) -> tuple[Pixels, str]:
        """The array, and a digest of the whole that does not depend on the file's format."""
        ...

    def augmenter(self, settings: Augmentation, random: np.random.Generator) -> Augment:
        """Random changes to a batch, with its channels first and values from 0 to 1."""
        ...

    def patient(self, content: bytes) -> str | None:
        """If the file names one: 16 hex digits that decide their side of a split, and their key."""
        ...

    def length_if_cut(self, content: bytes, pixels: Pixels) -> float | None:
        """The length of a sample of which `pixels` holds only a part."""
        ...

    def mind_cuts(self, source: str, lengths: list[float], may_cut: bool) -> None:
        """Refuse to cut samples of these lengths, or say that they are."""
        ...


def digest_of(samples: bytes | memoryview) -> str:
    return hashlib.sha256(samples).hexdigest()[:32]


class WrongKindError(InputError):
    """A source holds none of the kind that was asked for."""


class UnknownRangeError(InputError):
    """Of deep pixels. It is no reason to skip a file, as only the darker ones would go."""

    low: float
    high: float

    @classmethod
    def of(cls, low: float, high: float, which: str = "An image") -> Self:
        black, white = math.floor(low), math.ceil(high)
        if 0 <= low < high / 2:  # as a sensor of so many bits gives them
            black, white = 0, 2 ** white.bit_length() - 1
        error = cls(
            f"{which} has deep pixels from {low:g} to {high:g}, and does not say which value is"
            " black and which is white. Train with model.pixel_range, which the model then keeps:"
            f" [{black}, {white}] fits these values, and [0, 65535] is all of 16 bits."
        )
        error.low, error.high = low, high
        return error


@dataclass(frozen=True)
class Modality:
    name: KindName  # also its column in Parquet files
    noun: str
    formats: str
    suffixes: Collection[str]
    own_suffix: str  # of the files that fedfill writes
    demos: Mapping[str, Callable[[], list[Entry]]]
    medium: Callable[[Settings], Medium | None]
    picture: Callable[[bytes], Image.Image]  # what people are shown
    other_columns: tuple[str, ...] = ()
    recognises: Callable[[bytes], bool] = lambda _: False  # by a file's first bytes

    def holds(self, file: File) -> bool:
        """By its suffix, or else by its first bytes, which on S3 cost a request."""
        if file.suffix in self.suffixes:
            return True
        if file.suffix in SIDECARS or file.stem.upper() == "DICOMDIR":
            return False
        try:
            return self.recognises(file.start(FIRST_BYTES))
        except OSError:  # one that a scanner may have named is listed among the unreadable
            return not file.suffix[1:].isalpha()

    @property
    def hub_metadata(self) -> dict[str, str]:
        """With this, the `datasets` library decodes the column."""
        features = {self.name: {"_type": self.name.capitalize()}}
        return {"huggingface": json.dumps({"info": {"features": features}})}
