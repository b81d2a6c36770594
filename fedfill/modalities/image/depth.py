"""From pixels of more than 8 bits to 8: by what their file says, or else by the model's range."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from fedfill.data.entry import UnreadableError
from fedfill.data.modality import UnknownRangeError

Range = tuple[float, float]  # the values of black and of white
Tag = ExifTags.Base

FULL = 2**16 - 1
LEAST_SPREAD = 2**14  # with less, the picture may be of 10, 12 or 14 bits
MOST_OUTSIDE = 0.01  # of the values: hot pixels, and letters that were burnt in
CODESTREAM = re.compile(rb"\xff\x4f\xff\x51.{38}(.)", re.DOTALL)  # JPEG 2000's sign and depth


@dataclass(frozen=True)
class Deep:
    values: NDArray[Any]  # as stored, with the channels last
    white: int | None = None  # where the file says so
    inverted: bool = False


def in_eight_bits(
    image: Image.Image, content: bytes, given: Range | None, may_guess: bool
) -> Image.Image:
    """Also upright."""
    if not (deep := _deep(image, content)):
        _mend_palette(image)
        return ImageOps.exif_transpose(image)
    colours = deep.values[..., : 3 if deep.values.shape[2] > 2 else 1]
    black, white = (0, deep.white) if deep.white else _range(colours, given, may_guess)
    if (black, white) == (0, FULL) and image.mode in ("RGB", "RGBA"):
        return ImageOps.exif_transpose(image)  # Pillow's own way is right
    shares = ((colours.astype(np.float32) - black) / (white - black)).clip(0, 1)
    shown = Image.fromarray(_bytes(1 - shares if deep.inverted else shares))
    if deep.values.shape[2] in (2, 4) and image.has_transparency_data:
        alpha = deep.values[..., -1:]
        shown.putalpha(Image.fromarray(_bytes(alpha / max(1, alpha.max()))))
    shown.getexif()[Tag.Orientation] = image.getexif().get(Tag.Orientation, 1)
    return ImageOps.exif_transpose(shown)


def _mend_palette(image: Any) -> None:
    """A TIFF's is of 16 bits, but some programs fill only 8."""
    entries = image.tag_v2.get(Tag.ColorMap) if (image.format, image.mode) == ("TIFF", "P") else ()
    if entries and max(entries) < 256:
        image.putpalette(bytes(entries), "RGB;L")


def _bytes(shares: NDArray[Any]) -> NDArray[np.uint8]:
    levels = (255 * shares).round().astype(np.uint8)
    return levels[..., 0] if levels.shape[2] == 1 else levels


def _range(values: NDArray[Any], given: Range | None, may_guess: bool) -> Range:
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise UnreadableError("some of its pixels are not numbers")
    if given:
        if ((values < given[0]) | (values > given[1])).mean() > MOST_OUTSIDE:
            raise UnreadableError(
                f"its values run from {low:g} to {high:g}, beyond model.pixel_range,"
                f" which is [{given[0]:g}, {given[1]:g}]"
            )
        return given
    is_16_bits = values.dtype.str[1:] == "u2"
    if is_16_bits and (high - low >= LEAST_SPREAD or high == low):
        return 0, FULL
    if may_guess:
        return low, high if high > low else low + 1
    raise UnknownRangeError.of(low, high)


def _deep(image: Any, content: bytes) -> Deep | None:
    """Pillow cuts deep colour down to its upper byte, and hides what files say of their depth."""
    match image.format:
        case "PNG" if content[24] == 16:
            return _png(content)
        case "TIFF" if max(image.tag_v2.get(Tag.BitsPerSample, [1])) > 8 and image.mode != "CMYK":
            return _tiff(image, content)
        case "PPM" if image.mode != "1":
            return _netpbm(image, content)
        case "JPEG2000":
            return _jpeg_2000(content)
    return None


def _png(content: bytes) -> Deep:
    from imagecodecs import png_decode

    values = np.atleast_3d(png_decode(content))
    stated = re.search(rb"\0\0\0[\x01-\x04]sBIT([\x08-\x0f])", content[: content.find(b"IDAT")])
    if not stated:
        return Deep(values)
    # The standard has such values scaled up to 16 bits, but some programs leave them as they are.
    bits, first = stated[1][0], values[..., 0]
    is_unscaled = first.max() < 2**bits and (first % 2 ** (16 - bits)).max() > 1
    return Deep(values, 2**bits - 1 if is_unscaled else FULL)


def _tiff(image: Any, content: bytes) -> Deep:
    from imagecodecs import tiff_decode

    tags, values = image.tag_v2, tiff_decode(content, image.tell())
    if values.ndim == 3 and tags.get(Tag.PlanarConfiguration) == 2:
        values = np.moveaxis(values, 0, 2)
    # Some programs note there the highest value of this one picture, which is no depth.
    stated = (*tags.get(Tag.MaxSampleValue, ()), 2 ** tags[Tag.BitsPerSample][0] - 1)
    depths = (top for top in stated if top.bit_count() == top.bit_length() in range(8, 16))
    white = next((top for top in depths if 0 <= values.min() <= values.max() <= top), None)
    return Deep(np.atleast_3d(values), white, tags.get(Tag.PhotometricInterpretation) == 0)


def _netpbm(image: Any, content: bytes) -> Deep | None:
    (decoder, _, offset, options), shape = image.tile[0], (image.height, image.width, -1)
    if image.mode == "F":
        return Deep(np.atleast_3d(image))
    top = {"I;16B": FULL}.get(options, 255) if decoder == "raw" else options[-1]
    if top <= 255:
        return None
    if decoder == "ppm_plain":
        values = np.array(content[offset:].split(), np.uint16)
    else:
        count = image.width * image.height * len(image.getbands())
        values = np.frombuffer(content, ">u2", count, offset)
    return Deep(values.reshape(shape), top if top < FULL else None)


def _jpeg_2000(content: bytes) -> Deep | None:
    from imagecodecs import jpeg2k_decode

    found = CODESTREAM.search(content)
    is_signed, bits = divmod(found[1][0] + 1 if found else 8, 128)
    if bits <= 8:
        return None
    white = 2**bits - 1 if bits != 16 and not is_signed else None
    return Deep(np.atleast_3d(jpeg2k_decode(content, planar=False)), white)
