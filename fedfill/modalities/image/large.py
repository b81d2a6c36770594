"""Pictures of a camera's size, of which Pillow's copies and resizing cost more than decoding."""

from contextlib import suppress
from typing import Any

import numpy as np
from PIL import ExifTags

from fedfill.data.pixel_view import Pixels

LEAST_PIXELS = 1_000_000
START_OF_JPEG, END_OF_JPEG = b"\xff\xd8", b"\xff\xd9"
LEAST_BYTES = 15_000  # of a blank megapixel. It saves opening small files twice


def may_be_jpeg(content: bytes) -> bool:
    return len(content) >= LEAST_BYTES and content.startswith(START_OF_JPEG)


def plain_jpeg(opened: Any, content: bytes) -> Pixels | None:
    """The bytes that Pillow would give, if this is a large, whole and upright JPEG in colour."""
    if opened.format != "JPEG" or opened.mode != "RGB":
        return None
    is_large = opened.width * opened.height >= LEAST_PIXELS
    if not is_large or opened.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        return None
    # The header has been read, with any thumbnail. libjpeg would fill a cut picture with grey.
    if content.find(END_OF_JPEG, opened.fp.tell()) < 0:
        return None
    from imagecodecs import Jpeg8Error, jpeg8_decode

    with suppress(Jpeg8Error):  # Pillow then says what is wrong
        if (whole := jpeg8_decode(content)).shape == (opened.height, opened.width, 3):
            return whole
    return None


def shrunk(whole: Pixels, size: int, bicubic: bool) -> Pixels:
    """By Pillow's own filter in vector instructions, which round a few values the other way."""
    from torch.nn.functional import interpolate
    from torch.utils.dlpack import from_dlpack  # it takes a read-only array without a copy

    image = from_dlpack(whole).permute(2, 0, 1)[None]
    mode = "bicubic" if bicubic else "bilinear"
    square = interpolate(image, (size, size), mode=mode, antialias=True)
    return np.ascontiguousarray(square[0].permute(1, 2, 0))
