"""One way from an image file to RGB pixels, for training, captioning and prediction alike."""

import io

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fedfill.data.entry import Content, UnreadableError, bytes_of
from fedfill.data.pixel_view import Pixels
from fedfill.modalities.image import dicom, formats

MAX_PIXELS = 64_000_000
BACKGROUND = "white"


def decode(content: Content) -> Image.Image:
    """The picture as a viewer shows it: upright, in 8-bit RGB, on a white background."""
    content = bytes_of(content)
    try:
        if dicom.is_dicom(content):
            return dicom.decode(content, MAX_PIXELS)
        with formats.opened(content) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return _to_rgb(ImageOps.exif_transpose(opened))
    except Image.DecompressionBombError:
        raise UnreadableError(f"more than the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise UnreadableError("empty, or not an image") from None
    except (EOFError, OSError, RuntimeError, SyntaxError, ValueError) as error:
        raise UnreadableError(str(error)) from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no known range; save it with 8 or 16 bits")
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, BACKGROUND)
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    return image.convert("RGB")


def to_pixels(image: Image.Image, size: int, bicubic: bool = False) -> Pixels:
    """Resize to a (size, size, 3) square, without cropping."""
    how = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
    return np.array(image.resize((size, size), how))


def to_png(image: Image.Image) -> bytes:
    stream = io.BytesIO()
    image.save(stream, "PNG")
    return stream.getvalue()
