"""A plug-in by which pydicom decodes with imagecodecs.

Of its own plug-ins, the only one that reads 12-bit JPEG is under the GPL.
"""

from functools import cache
from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder

NAME = "fedfill"
END_OF_IMAGE = b"\xff\xd9"
JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
SYNTAXES = (*JPEG, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)


def plug_in_for(scan: Any) -> str:
    """By name, so that the pixels do not depend on what else a site has installed."""
    syntax = scan.file_meta.TransferSyntaxUID
    if syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit) and scan.BitsStored <= 8:
        return "pillow"
    return _added(syntax) if syntax in SYNTAXES else ""


@cache
def _added(syntax: str) -> str:
    get_decoder(syntax).add_plugin(NAME, (__name__, decode_frame.__name__))
    return NAME


def is_available(syntax: str) -> bool:
    """pydicom asks this."""
    return syntax in SYNTAXES


def decode_frame(frame: bytes, runner: Any) -> bytearray:
    if runner.transfer_syntax in JPEG:
        if END_OF_IMAGE not in frame:  # libjpeg would fill the rest with grey
            raise ValueError("its picture is cut short")
        # With the same space on both sides, colours stay as stored, for pydicom to convert.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space)
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(frame)
    else:
        values = imagecodecs.jpeg2k_decode(frame, planar=False)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    runner.set_option("bits_allocated", 8 * values.itemsize)
    runner.set_option("planar_configuration", 0)
    return bytearray(values.tobytes())
