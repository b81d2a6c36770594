"""Images as a modality, and as the squares that a classifier takes."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from fedfill.data.entry import Content, Entry
from fedfill.data.modality import Augment, Modality, digest_of
from fedfill.data.pixel_view import Pixels
from fedfill.modalities.image import decoding, dicom, formats
from fedfill.modalities.image.depth import Range
from fedfill.settings import Settings
from fedfill.settings.learning import Augmentation


@dataclass(frozen=True)
class Images:
    size: int
    bicubic: bool = False  # as transformers' backbones were trained
    pixel_range: Range | None = field(default=None, repr=False)
    size_setting: ClassVar[str] = "model.image_size"

    def __str__(self) -> str:
        return f"{self!r} from {self.pixel_range}" if self.pixel_range else repr(self)

    @property
    def kind(self) -> Modality:
        return IMAGE

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, 3

    def read(self, content: Content) -> tuple[Pixels, str]:
        whole = decoding.whole_pixels(content, self.pixel_range)
        return decoding.to_square(whole, self.size, self.bicubic), digest_of(whole.data)

    def augmenter(self, settings: Augmentation, random: np.random.Generator) -> Augment:
        from fedfill.modalities.image.augmentation import Augmenter

        return Augmenter(settings, random)

    def patient(self, content: bytes) -> str | None:
        return dicom.patient(content) if dicom.is_dicom(content) else None

    def length_if_cut(self, content: bytes, pixels: Pixels) -> None:
        """An image is resized whole."""

    def mind_cuts(self, source: str, lengths: list[float], may_cut: bool) -> None:
        """There are none."""


def _medium(settings: Settings) -> Images:
    return Images(settings.model.image_size, settings.model.is_encoder, settings.model.pixel_range)


def _demo() -> list[Entry]:
    from fedfill.modalities.image.digits import handwritten_digits  # slow to load

    return handwritten_digits()


IMAGE = Modality(
    name="image",
    noun="image",
    formats=formats.NAMES,
    suffixes=formats.SUFFIXES,
    own_suffix=".png",
    demos={"demo:digits": _demo},
    medium=_medium,
    picture=decoding.decode,
    other_columns=("img",),
    recognises=formats.begins_an_image,
)
