"""Single-frame DICOM as a viewer shows it. Of its tags only the patient is kept, as a digest."""

import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image

from fedfill.base.errors import InputError
from fedfill.base.threads import without_warnings
from fedfill.data.entry import UnreadableError, patient_key

SUFFIXES = {".dcm", ".dicom", ".ima"}
# Old files lack the preamble. They begin with one of the first tags of group 2 or 8.
BARE = re.compile(rb"[\x02\x08]\0[\0\x01\x05\x06\x08\x12-\x16]\0([A-Z]{2}|[\x02-\xfe]\0\0\0)")
IMPLICIT_VR, EXPLICIT_VR = "1.2.840.10008.1.2", "1.2.840.10008.1.2.1"


def is_dicom(content: bytes) -> bool:
    return content[128:132] == b"DICM" or bool(BARE.match(content))


def decode(content: bytes, max_pixels: int) -> Image.Image:
    with _reading(content) as scan:
        from fedfill.modalities.image.dicom_codecs import plug_in_for
        from fedfill.modalities.image.dicom_display import shares_of_white

        if int(scan.get("NumberOfFrames") or 1) > 1:
            raise UnreadableError("DICOM with several frames; save the one that counts")
        if "Rows" not in scan:
            raise UnreadableError("DICOM without a picture")
        if scan.Rows * scan.Columns > max_pixels:
            raise Image.DecompressionBombError
        scan.pixel_array_options(decoding_plugin=plug_in_for(scan))
        shares = shares_of_white(scan.pixel_array, scan)
        return Image.fromarray((255 * shares).round().astype(np.uint8)).convert("RGB")


def patient(content: bytes) -> str | None:
    """32 hex digits: the digest that decides the patient's side of a split, then their key."""
    with _reading(content, stop_before_pixels=True) as scan:
        name = str(scan.get("PatientID") or "").strip()
    return hashlib.sha256(name.encode()).hexdigest()[:16] + patient_key(name) if name else None


@contextmanager
def _reading(content: bytes, **options: Any) -> Iterator[Any]:
    try:
        import pydicom
    except ImportError:
        raise InputError("DICOM files need pydicom: pip install pydicom") from None
    try:
        with without_warnings():  # they quote tags
            scan = pydicom.dcmread(io.BytesIO(content), force=True, **options)
            if "TransferSyntaxUID" not in scan.file_meta:
                is_implicit = scan.original_encoding[0]
                scan.file_meta.TransferSyntaxUID = IMPLICIT_VR if is_implicit else EXPLICIT_VR
            yield scan
    except (UnreadableError, Image.DecompressionBombError):
        raise
    # pydicom and its decoders share no base class for this.
    except Exception as error:
        raise UnreadableError(f"DICOM that cannot be decoded: {error}") from None
