"""Files that hold several pictures. Only where the others are previews is one of them meant."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from fedfill.data.entry import UnreadableError

WITH_A_MAIN_ONE = ("MPO", "HEIF")  # as phones write them, with previews and depth maps
MOST_PAGES = 20
REDUCED_OR_MASK = 0b101  # in TIFF's NewSubfileType
MOST_DIFFERENCE = 0.25  # between a picture's sketch and that of its copy, in deviations


def seek_the_picture(image: Any, max_pixels: int) -> None:
    _require_at_most(image, max_pixels)
    if image.format in WITH_A_MAIN_ONE or not getattr(image, "is_animated", False):
        return
    has_pages = image.format == "TIFF" and image.n_frames <= MOST_PAGES
    if not (has_pages and _seek_the_original(image, max_pixels)):
        raise UnreadableError(f"{image.format} with several frames; save the one that counts")


def _require_at_most(image: Image.Image, max_pixels: int) -> None:
    if image.width * image.height > max_pixels:
        raise Image.DecompressionBombError


def _seek_the_original(tiff: Any, max_pixels: int) -> bool:
    areas = {}
    for page in range(tiff.n_frames):
        tiff.seek(page)
        _require_at_most(tiff, max_pixels)
        if not tiff.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & REDUCED_OR_MASK:
            areas[page] = math.prod(tiff.size)
    original, *others = sorted(areas, key=areas.__getitem__, reverse=True) or [0]
    if others and areas[others[0]] == areas[original]:
        return False
    if others:
        whole = _sketch(tiff, original)
        if any(abs(_sketch(tiff, page) - whole).mean() > MOST_DIFFERENCE for page in others):
            return False
    tiff.seek(original)
    return True


def _sketch(tiff: Any, page: int) -> NDArray[np.float32]:
    tiff.seek(page)
    values = np.asarray(tiff.convert("F").resize((4, 4), Image.Resampling.BOX))
    return (values - values.mean()) / (values.std() or 1)
