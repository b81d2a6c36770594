"""NumPy archives of pictures and labels, as MedMNIST and Keras publish them."""

import io
import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedfill.base.errors import InputError
from fedfill.base.progress import track
from fedfill.data import disk_cache
from fedfill.data.entry import Entry, Side
from fedfill.data.files import File, absolute
from fedfill.data.label_sets import SETTING, SeveralLabelsError
from fedfill.data.listing import Listing
from fedfill.data.lists import UNLABELLED
from fedfill.data.modality import WrongKindError
from fedfill.data.names import side_named, words_of

PICTURES, LABELS = {"images", "image", "imgs", "x"}, {"labels", "label", "targets", "y"}
UNPACKED = "unpacked"


@dataclass(frozen=True, slots=True)
class Slice:
    """One picture of an array, as a file."""

    pictures: NDArray[Any]
    row: int
    version: int

    def read_bytes(self) -> bytes:
        Image.fromarray(self.pictures[self.row]).save(file := io.BytesIO(), "PNG", compress_level=1)
        return file.getvalue()


def read_arrays(listing: Listing, file: File) -> None:
    if listing.kind.name != "image":
        raise WrongKindError(f"{file.url} is a NumPy archive, which can hold only images.")
    try:
        arrays = _opened(file)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file.url} is not a readable NumPy archive: {error}") from None
    found: dict[Side | None, dict[str, str]] = {}
    for name in arrays:
        words = set(words_of(name))
        role = "file" if words & PICTURES else "label" if words & LABELS else "ignore"
        if (
            role != "ignore"
            and found.setdefault(side_named(name), {}).setdefault(role, name) != name
        ):
            raise InputError(
                f"{file.url} has two arrays for one purpose, and {name} is the second."
            )
        listing.columns[name] = role
    if not found or any(len(pair) < 2 for pair in found.values()):
        raise InputError(
            f"{file.url} needs arrays in pairs, such as train_images and train_labels. It has:"
            f" {', '.join(arrays)[:300] or 'none'}."
        )
    listing.form = "NumPy arrays"
    for side, pair in found.items():
        pictures = _pictures(arrays[pair["file"]], f"{pair['file']} in {file.url}")
        marks, called = arrays[pair["label"]], f"{pair['label']} in {file.url}"
        if marks.shape[:1] != (count := len(pictures),) or marks.ndim > 2:
            raise InputError(
                f"{called} has the shape {marks.shape}, and there are {count:,} pictures."
            )
        read = _label_sets if listing.rules.multi_label else _labels
        for row, label in enumerate(read(marks, called)):
            name = f"{file.url}, {pair['file']}[{row}]"
            entry = Entry(name, Slice(pictures, row, file.version), str(label), side=side)
            if label in ("", "nan"):
                listing.ignore(UNLABELLED, name)
            else:
                listing.entries.append(
                    entry if isinstance(label, str) else entry.with_labels(label)
                )


def _pictures(array: NDArray[Any], name: str) -> NDArray[Any]:
    array = array[..., 0] if array.shape[3:] == (1,) else array
    is_grey = array.ndim == 3 and array.dtype in (np.uint8, np.uint16)
    if not (is_grey or (array.shape[3:] in ((3,), (4,)) and array.dtype == np.uint8)):
        raise InputError(
            f"{name} is {array.dtype} of the shape {array.shape}. Pictures must be uint8, as"
            " (count, height, width) or with 3 colours last. Volumes are not read."
        )
    return array


def _labels(array: NDArray[Any], name: str) -> list[str]:
    if array.size > len(array):
        if not (np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all()):
            raise SeveralLabelsError(
                f"{name} has several labels for a picture. For that, {SETTING}."
            )
        array = array.argmax(1)
    return [label.removesuffix(".0") for label in array.ravel().astype(str).tolist()]


def _label_sets(array: NDArray[Any], name: str) -> list[list[str]]:
    if array.size <= len(array) or not np.isin(array, (0, 1)).all():
        raise InputError(f"For data.multi_label, {name} needs a column of 0 and 1 for each label.")
    return [np.flatnonzero(row).astype(str).tolist() for row in array]


def _opened(file: File) -> dict[str, NDArray[Any]]:
    """Nothing is unpickled. Large arrays are unpacked once, and mapped from disk."""
    if file.size() <= disk_cache.MOST_BYTES_IN_MEMORY:
        archive = zipfile.ZipFile(io.BytesIO(file.read_bytes()))
        if _unpacked_size(archive) <= disk_cache.MOST_BYTES_IN_MEMORY:
            disk_cache.forget(absolute(file.url), UNPACKED)
            return {name: np.load(archive.open(each)) for name, each in _members(archive).items()}

    def build(folder: Path) -> None:
        with file.on_disk(folder) as path, zipfile.ZipFile(path) as archive:
            if (size := _unpacked_size(archive)) > (free := shutil.disk_usage(folder).free):
                raise InputError(
                    f"Unpacked, {file.url} takes {size / 1e9:,.1f} GB, and"
                    f" {disk_cache.cache_folder()} has {free / 1e9:,.1f}. Set FEDFILL_CACHE."
                )
            for name, member in track(_members(archive).items(), f"Unpacking {file.stem}"):
                with archive.open(member) as packed, (folder / f"{name}.npy").open("wb") as target:
                    shutil.copyfileobj(packed, target)

    with disk_cache.cached(absolute(file.url), UNPACKED, str(file.version), build) as folder:
        return {path.stem: np.load(path, mmap_mode="r") for path in sorted(folder.glob("*.npy"))}


def _members(archive: zipfile.ZipFile) -> dict[str, str]:
    """By names that have no folder in them."""
    return {Path(name).stem: name for name in sorted(archive.namelist()) if name.endswith(".npy")}


def _unpacked_size(archive: zipfile.ZipFile) -> int:
    return sum(member.file_size for member in archive.infolist())
