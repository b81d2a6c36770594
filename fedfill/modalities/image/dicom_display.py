"""From a DICOM file's stored values to brightness, as part 3 of the standard has it (C.11)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_windowing

FAR = 1e12  # beyond any window
OPTIONAL = ("RescaleSlope", "RescaleIntercept", "VOILUTFunction")


def shares_of_white(stored: NDArray[Any], scan: Any) -> NDArray[np.float64]:
    meaning = scan.PhotometricInterpretation
    if meaning == "PALETTE COLOR":
        palette = apply_color_lut(np.arange(2**scan.BitsStored)[None], scan)
        return apply_color_lut(stored, scan) / _white(palette, 8 * palette.itemsize)
    if not meaning.startswith("MONOCHROME"):
        return stored / (2**scan.BitsStored - 1)
    _gather_tags(scan)
    padding = _padding(stored, scan)
    shares = _windowed(_rescaled(stored, scan), padding, scan)
    if meaning == "MONOCHROME1" or scan.get("PresentationLUTShape") == "INVERSE":
        shares = 1 - shares
    return np.where(padding, 0, shares)


def _gather_tags(scan: Any) -> None:
    """Enhanced files keep the scale and the window in groups, where pydicom does not look."""
    for name in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for groups in (scan.get(name) or [])[:1]:
            for group in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for tags in (groups.get(group) or [])[:1]:
                    scan.update(tags)
    for name in OPTIONAL:
        if name in scan and scan[name].is_empty:
            del scan[name]


def _padding(stored: NDArray[Any], scan: Any) -> NDArray[np.bool_]:
    """What only fills the rectangle. It is black, and no part of the picture's range."""
    given = (scan.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    ends = [_signed(end) if scan.PixelRepresentation else end for end in given if end is not None]
    return (stored >= min(ends, default=np.inf)) & (stored <= max(ends, default=-np.inf))


def _rescaled(stored: NDArray[Any], scan: Any) -> NDArray[np.float64]:
    if tables := scan.get("ModalityLUTSequence"):
        return _looked_up(stored, tables[0], scan, scan.PixelRepresentation)[0].astype(np.float64)
    return apply_modality_lut(stored, scan).astype(np.float64)


def _windowed(values: NDArray[Any], padding: NDArray[np.bool_], scan: Any) -> NDArray[np.float64]:
    """By the file's first table or window, or else by the picture's own range."""
    if tables := scan.get("VOILUTSequence"):
        may_be_negative = scan.PixelRepresentation or scan.get("RescaleIntercept", 0) < 0
        is_signed = may_be_negative and not scan.get("ModalityLUTSequence")
        shown, entries = _looked_up(values, tables[0], scan, is_signed)
        return shown / _white(entries, tables[0].LUTDescriptor[2])
    if scan.get("WindowWidth") and scan.get("WindowCenter") is not None:
        # pydicom's output range depends on other tags, so ask what its extremes are.
        values, ends = (apply_windowing(each, scan) for each in (values, np.array([-FAR, FAR])))
    else:
        picture = values if padding.all() else values[~padding]
        ends = picture.min(), picture.max()
    return (values - ends[0]) / (ends[1] - ends[0] or 1)


def _looked_up(
    values: NDArray[Any], table: Any, scan: Any, is_signed: bool
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Also the table's entries. pydicom fails on those of 12 bits, and wraps on those of 8."""
    count, first = table.LUTDescriptor[0] % 2**16 or 2**16, table.LUTDescriptor[1]
    if isinstance(data := table.LUTData, bytes):
        word = "<u2" if scan.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
        data = np.frombuffer(data, word)
    entries = np.atleast_1d(data).astype("<u2")
    if len(entries) < count:  # two of 8 bits to a word
        if table.LUTDescriptor[2] > 8 or 2 * len(entries) < count:
            raise ValueError("a look-up table is cut short")
        entries = entries.view(np.uint8)
    places = values.round().astype(np.int64) - (_signed(first) if is_signed else first)
    return entries[places.clip(0, count - 1)], entries[:count]


def _white(entries: NDArray[Any], declared: int) -> int:
    """Many tables declare 16 bits and fill 12, or 8. Those are scaled by what they fill."""
    used = max(8, int(entries.max()).bit_length())
    return 2 ** (declared if declared - 1 <= used <= declared else used) - 1


def _signed(word: int) -> int:
    """Files often give such a number as unsigned."""
    return word - 2**16 if word >= 2**15 else word
