"""The image formats, by their suffixes and by their first bytes."""

import io
import re
from functools import cache

from PIL import Image

from fedfill.base.errors import InputError
from fedfill.base.threads import without_warnings
from fedfill.modalities.image import dicom

NAMES = "JPEG, PNG, TIFF, BMP, WebP, GIF, AVIF, HEIC, JPEG 2000, PGM, TGA or DICOM"
# TGA is last, as it has no signature.
PILLOWS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "AVIF", "JPEG2000", "TGA")
# Text may begin as BMP and PGM do, and cameras' raw files begin as TIFF does.
UNMISTAKABLE = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "JPEG2000")
HEIC = re.compile(rb"....ftyp(.{4}){0,8}?he[iv][cxms]", re.DOTALL)  # among its brands

SUFFIXES = {suffix for suffix, kind in Image.registered_extensions().items() if kind in PILLOWS}
SUFFIXES |= {".heic", ".heif", ".hif", *dicom.SUFFIXES}


def begins_an_image(start: bytes) -> bool:
    tests = (Image.OPEN[kind][1] for kind in UNMISTAKABLE)
    return dicom.is_dicom(start) or bool(HEIC.match(start)) or any(t and t(start) for t in tests)


def opened(content: bytes) -> Image.Image:
    """Only its header has been read."""
    formats = [_heif()] if HEIC.match(content) else PILLOWS
    with without_warnings():  # of sizes that have a limit of ours
        return Image.open(io.BytesIO(content), formats=formats)


@cache
def _heif() -> str:
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise InputError("HEIC files need pillow-heif: pip install pillow-heif") from None
    Image.register_open("HEIF", HeifImageFile)
    return "HEIF"
