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

from fedfill.base.errors import InputError, bullets
from fedfill.base.progress import track
from fedfill.data import disk_cache
from fedfill.data.classes import ClassMap
from fedfill.data.dataset import Dataset
from fedfill.data.entry import Entry, UnreadableError, bytes_of
from fedfill.data.files import absolute
from fedfill.data.modality import Medium, UnknownRangeError
from fedfill.data.patients import with_tags
from fedfill.data.pixel_view import Pixels, PixelView
from fedfill.data.reading import read_each

DECODER = 4  # raise it whenever the same file would give other pixels or notes
PIXELS_FILE, NOTES_FILE = "pixels.u8", "notes.json"

logger = logging.getLogger(__name__)

Known = dict[str, tuple[Pixels, str]]  # by a file's checksum, its pixels and their digest


@dataclass
class Notes:
    """What decoding finds besides pixels, by row."""

    digests: list[str] = field(default_factory=list)  # empty for an unreadable one
    patients: list[str | None] = field(default_factory=list)
    checksums: list[str] = field(default_factory=list)  # by which a later version knows its files
    faults: list[str] = field(default_factory=list)  # of each unreadable one
    lengths: list[float] = field(default_factory=list)  # of each one that was cut


def decode_entries(
    source: str,
    entries: Sequence[Entry],
    classes: ClassMap,
    medium: Medium,
    skip_unreadable: bool,
    *,
    may_cut: bool = False,
) -> Dataset:
    """With `may_cut`, samples that are too long pass although no setting allows it."""
    labels = classes.labels_of(entries, source)
    pixels, notes = _decoded(source, entries, medium)
    failed = (e.name for e, digest in zip(entries, notes.digests, strict=True) if not digest)
    if unreadable := [f"{name}: {why}" for name, why in zip(failed, notes.faults, strict=True)]:
        problem = (
            f"{len(unreadable)} of {len(entries)} {medium.kind.noun}s in {source} cannot be read"
        )
        if not skip_unreadable or len(unreadable) == len(entries):
            advice = "Mend or remove them, or set data.skip_unreadable to true"
            raise InputError(f"{problem}. {advice}:{bullets(unreadable, most=1000)}")
        logger.warning("%s and are skipped:%s", problem, bullets(unreadable))
    if notes.lengths:
        medium.mind_cuts(source, notes.lengths, may_cut)
    grouped = with_tags(entries, notes.patients)
    domains, digests = np.array([e.domain for e in entries]), np.array(notes.digests, dtype=object)
    order = np.lexsort((domains, *np.atleast_2d(labels.T), digests.astype("S32")))
    view = PixelView(pixels, np.arange(len(entries)))
    everything = Dataset(labels, domains, digests, np.array(grouped, dtype=object), view)
    return everything[order[len(unreadable) :]]  # their empty digests sort first


def _decoded(source: str, entries: Sequence[Entry], medium: Medium) -> tuple[Pixels, Notes]:
    disk_cache.prune()
    shape = (len(entries), *medium.shape)
    if (size := math.prod(shape)) <= disk_cache.MOST_BYTES_IN_MEMORY:
        disk_cache.forget(absolute(source), str(medium))
        notes = _decode_into(stream := io.BytesIO(), entries, medium, {})
        return np.frombuffer(stream.getbuffer(), np.uint8).reshape(shape), notes

    listing = hashlib.sha256(f"{DECODER}".encode())
    for entry in entries:
        listing.update(ascii((entry.name, entry.version)).encode())

    known: Known = {}

    def build(folder: Path) -> None:
        disk_cache.make_room(size)
        if size > shutil.disk_usage(folder).free:
            known.clear()  # which frees the space of the earlier version
        if size > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"Decoded, {source} takes {size / 1e9:,.1f} GB, and {disk_cache.cache_folder()} has"
                f" {free / 1e9:,.1f}. Set FEDFILL_CACHE, or lower {medium.size_setting}."
            )
        what = f"what is new in {source}" if known else f"{source} once"
        logger.info("Decoding %s, into %s.", what, disk_cache.cache_folder())
        with (folder / PIXELS_FILE).open("wb") as stream:
            notes = _decode_into(stream, entries, medium, known)
        notes.patients = _masked(notes.patients, listing.digest())
        (folder / NOTES_FILE).write_text(json.dumps(vars(notes)))

    def salvage(folder: Path) -> None:
        known.update(_known_in(folder, medium))

    version = hashlib.sha256(listing.digest()).hexdigest()
    with disk_cache.cached(absolute(source), str(medium), version, build, salvage) as folder:
        mapped = np.memmap(folder / PIXELS_FILE, np.uint8, "r", shape=shape)
        notes = Notes(**json.loads((folder / NOTES_FILE).read_bytes()))
    return np.asarray(mapped), replace(notes, patients=_masked(notes.patients, listing.digest()))


def _known_in(folder: Path, medium: Medium) -> Known:
    notes = Notes(**json.loads((folder / NOTES_FILE).read_bytes()))
    shape = (len(notes.digests), *medium.shape)
    mapped = np.asarray(np.memmap(folder / PIXELS_FILE, np.uint8, "r", shape=shape))
    rows = enumerate(notes.checksums)
    return {checksum: (mapped[row], notes.digests[row]) for row, checksum in rows if checksum}


def _masked(patients: Sequence[str | None], listing: bytes) -> list[str | None]:
    """Ids are easy to guess from their digests, so the cache holds those only under a mask.

    It comes from the names, sizes and times of all the source's files, which the cache lacks.
    Masking twice gives the digests back.
    """

    def mask(row: int) -> int:
        return int.from_bytes(hashlib.blake2b(b"%d" % row, key=listing, digest_size=16).digest())

    return [each and f"{int(each, 16) ^ mask(row):032x}" for row, each in enumerate(patients)]


def _decode_into(stream: BinaryIO, entries: Sequence[Entry], medium: Medium, known: Known) -> Notes:
    def read(entry: Entry) -> tuple[Pixels, str, str, str | None, float | None]:
        content = bytes_of(entry.content)
        checksum = f"{DECODER}-{hashlib.sha256(content).hexdigest()[:32]}"
        pixels, digest = known.get(checksum) or medium.read(content)
        length = medium.length_if_cut(content, pixels)
        return pixels, digest, checksum, medium.patient(content), length

    notes, extremes = Notes(), dict[str, tuple[float, float]]()
    outcomes = track(read_each(read, entries), f"Reading {medium.kind.noun}s", len(entries))
    for entry, outcome in zip(entries, outcomes, strict=True):
        if isinstance(outcome, UnknownRangeError):
            extremes[entry.name] = outcome.low, outcome.high  # the advice must fit all of them
            continue
        if isinstance(outcome, UnreadableError):
            notes.faults.append(str(outcome))
            outcome = np.zeros(medium.shape, np.uint8), "", "", None, None
        pixels, digest, checksum, patient, length = outcome
        stream.write(pixels.tobytes())
        notes.digests.append(digest)
        notes.checksums.append(checksum)
        notes.patients.append(patient)
        notes.lengths += [length] if length else []
    if extremes:
        (lows, highs), first = zip(*extremes.values(), strict=True), next(iter(extremes))
        which = f"{first} (one of {len(extremes):,})" if len(extremes) > 1 else first
        raise UnknownRangeError.of(min(lows), max(highs), which)
    return notes
