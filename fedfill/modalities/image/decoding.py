"""One way from an image file to RGB pixels, for training, captioning and prediction alike."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, UnidentifiedImageError

from fedfill.data.entry import Content, UnreadableError, bytes_of
from fedfill.data.pixel_view import Pixels
from fedfill.modalities.image import depth, dicom, formats, frames, large

MAX_PIXELS = 64_000_000
BACKGROUND = "white"
GLANCE = 512  # pixels: no less than captioners and scorers look at
# Pillow's plug-ins and imagecodecs share no base class for this.
DAMAGE = (EOFError, LookupError, OSError, RuntimeError, SyntaxError, TypeError, ValueError)


def decode(
    content: Content, pixel_range: depth.Range | None = None, may_guess: bool = True
) -> Image.Image:
    """The picture as a viewer shows it: upright, in 8-bit RGB, on a white background.

    To guess is to stretch a deep picture of unknown range over its own. That does for looking at
    it, but not for a classifier.
    """
    return _decoded(bytes_of(content), pixel_range, may_guess)


def glance(content: Content) -> Image.Image:
    """For a model that shrinks it anyway. A large JPEG is decoded at a half to an eighth."""
    return _decoded(bytes_of(content), None, may_guess=True, least=GLANCE)


def whole_pixels(content: Content, pixel_range: depth.Range | None) -> Pixels:
    """Those of `decode`, without guessing. They may be read-only."""
    if large.may_be_jpeg(content := bytes_of(content)) and not dicom.is_dicom(content):
        with _explaining(content), formats.opened(content) as opened:
            frames.seek_the_picture(opened, MAX_PIXELS)
            if (whole := large.plain_jpeg(opened, content)) is not None:
                return whole
    return np.asarray(_decoded(content, pixel_range, may_guess=False))


def _decoded(
    content: bytes, pixel_range: depth.Range | None, may_guess: bool, least: int | None = None
) -> Image.Image:
    with _explaining(content):
        if dicom.is_dicom(content):
            return dicom.decode(content, MAX_PIXELS)
        with formats.opened(content) as opened:
            frames.seek_the_picture(opened, MAX_PIXELS)
            if least and opened.format in ("JPEG", "MPO"):
                opened.draft(None, (least, least))
            return _to_rgb(depth.in_eight_bits(opened, content, pixel_range, may_guess))


@contextmanager
def _explaining(content: bytes) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise UnreadableError(f"more than the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        if formats.begins_an_image(content) or content.startswith((b"II*", b"MM\0*")):
            raise UnreadableError("damaged, or a rare form of its format; save it as PNG") from None
        raise UnreadableError("empty, or not an image") from None
    except DAMAGE as error:
        raise UnreadableError(str(error)) from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, BACKGROUND)
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def to_pixels(image: Image.Image, size: int, bicubic: bool = False) -> Pixels:
    """Resize to a (size, size, 3) square, without cropping."""
    how = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
    return np.array(image.resize((size, size), how))


def to_square(whole: Pixels, size: int, bicubic: bool) -> Pixels:
    """As `to_pixels`, by a way that depends on the picture alone, and not on its file."""
    if whole.size >= 3 * large.LEAST_PIXELS:
        return large.shrunk(whole, size, bicubic)
    return to_pixels(Image.fromarray(whole), size, bicubic)


def to_png(image: Image.Image) -> bytes:
    stream = io.BytesIO()
    image.save(stream, "PNG")
    return stream.getvalue()
