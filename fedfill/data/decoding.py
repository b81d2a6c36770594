"""From a source's entries to a data set. A large one is decoded once, and then read from disk."""

import hashlib
import io
import json
import logging
import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fedfill.data import dicom, disk_cache
from fedfill.data.classes import ClassMap
from fedfill.data.dataset import Dataset
from fedfill.data.entry import Entry, UnreadableError, bytes_of
from fedfill.data.files import absolute
from fedfill.data.images import Pixels
from fedfill.data.media import Medium
from fedfill.data.pixel_view import PixelView
from fedfill.errors import InputError, bullets
from fedfill.progress import track

DECODER = 1  # raise it whenever the same file would give other pixels
PIXELS_FILE, NOTES_FILE = "pixels.u8", "notes.json"

logger = logging.getLogger(__name__)


@dataclass
class Notes:
    """What decoding finds besides pixels, by row."""

    digests: list[str] = field(default_factory=list)  # empty for an unreadable one
    patients: list[str | None] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


def decode_entries(
    source: str, entries: Sequence[Entry], classes: ClassMap, medium: Medium, skip_unreadable: bool
) -> Dataset:
    labels = classes.indices([entry.label for entry in entries], source)
    pixels, notes = _decoded(source, entries, medium)
    if unreadable := notes.unreadable:
        problem = (
            f"{len(unreadable)} of {len(entries)} {medium.kind.noun}s in {source} cannot be read"
        )
        if not skip_unreadable or len(unreadable) == len(entries):
            advice = "Mend or remove them, or set data.skip_unreadable to true"
            raise InputError(f"{problem}. {advice}:{bullets(unreadable, most=1000)}")
        logger.warning("%s and are skipped:%s", problem, bullets(unreadable))
    grouped = [
        replace(entry, group=patient) if patient and not entry.group else entry
        for entry, patient in zip(entries, notes.patients, strict=True)
    ]
    domains, digests = np.array([e.domain for e in entries]), np.array(notes.digests, dtype=object)
    order = np.lexsort((domains, labels, digests.astype("S32")))
    view = PixelView(pixels, np.arange(len(entries)))
    everything = Dataset(labels, domains, digests, np.array(grouped, dtype=object), view)
    return everything[order[len(unreadable) :]]  # their empty digests sort first


def _decoded(source: str, entries: Sequence[Entry], medium: Medium) -> tuple[Pixels, Notes]:
    shape = (len(entries), *medium.shape)
    if (size := math.prod(shape)) <= disk_cache.MOST_BYTES_IN_MEMORY:
        notes = _decode_into(stream := io.BytesIO(), entries, medium)
        return np.frombuffer(stream.getbuffer(), np.uint8).reshape(shape), notes

    def build(folder: Path) -> None:
        if size > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"Decoded, {source} takes {size / 1e9:,.1f} GB, and {disk_cache.cache_folder()} has"
                f" {free / 1e9:,.1f}. Set FEDFILL_CACHE, or lower {medium.size_setting}."
            )
        logger.info("Decoding %s once, into %s.", source, disk_cache.cache_folder())
        with (folder / PIXELS_FILE).open("wb") as stream:
            notes = _decode_into(stream, entries, medium)
        (folder / NOTES_FILE).write_text(json.dumps(vars(notes)))

    version = hashlib.sha256(f"{DECODER}".encode())
    for entry in entries:
        version.update(ascii((entry.name, entry.version)).encode())
    folder = disk_cache.cached(f"{absolute(source)} {medium}", version.hexdigest()[:16], build)
    mapped = np.memmap(folder / PIXELS_FILE, np.uint8, "r", shape=shape)
    return np.asarray(mapped), Notes(**json.loads((folder / NOTES_FILE).read_bytes()))


def _decode_into(stream: BinaryIO, entries: Sequence[Entry], medium: Medium) -> Notes:
    notes = Notes()
    for entry in track(entries, f"Reading {medium.kind.noun}s"):
        try:
            pixels, digest = medium.read(content := bytes_of(entry.content))
            patient = dicom.patient(content) if dicom.is_dicom(content) else None
        except UnreadableError as error:
            pixels, digest, patient = np.zeros(medium.shape, np.uint8), "", None
            notes.unreadable.append(f"{entry.name}: {error}")
        stream.write(pixels.tobytes())
        notes.digests.append(digest)
        notes.patients.append(patient)
    return notes
