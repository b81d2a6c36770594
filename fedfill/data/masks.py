"""Segmentation masks, known by the pictures beside them. A class may well be called `mask`."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection

from fedfill.data.names import words_of

PICTURES = r"image|img|picture|photo|frame|scan|original|raw"
MASKS = r"mask|seg|segmentation|gt|ground[ _-]?truth|annotation|anno|label|superpixel|trimap|roi"
_MASK_FILE = re.compile(
    rf"(?:(?:{MASKS})s?[ _.-]+(?P<after>.+)|(?P<before>.+?)(?:[ _.-]+|(?<=[\d)]))(?:{MASKS})s?"
    r"(?:[ _-]?\d{1,2})?)"
)
_PICTURE_MARK = re.compile(rf"^(?:{PICTURES})s?[ _.-]+|[ _.-]+(?:{PICTURES})s?$")


def says_pictures(folder: str) -> bool:
    return bool(re.fullmatch(rf"(?:jpeg)?(?:{PICTURES})s?", "".join(words_of(folder))))


def masks_among(paths: Collection[str]) -> set[str]:
    """Those beside a picture of the same name, and those in a folder beside the pictures'."""
    stems: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for path in paths:
        folder, _, name = path.rpartition("/")
        stems[folder][path] = posixpath.splitext(name)[0].casefold()
    inner: defaultdict[str, set[str]] = defaultdict(set)
    for folder in stems:
        parts = folder.split("/")
        for depth, part in enumerate(parts):
            inner["/".join(parts[:depth])].add(part)
    of_masks = {
        posixpath.join(parent, name) + "/"
        for parent, names in inner.items()
        for name in _mask_folders(names, beside_files=parent in stems)
    }
    found: set[str] = set()
    for folder, own in stems.items():
        above = (folder[:end] + "/" for end, each in enumerate(f"{folder}/") if each == "/")
        found.update(_mask_files(own) if of_masks.isdisjoint(above) else own)
    return found


def masked_name(folder: str) -> str | None:
    """`cat` for `cat_masks`, and nothing for `masks`. None if it does not speak of masks."""
    match = re.fullmatch(rf"(?:(.+) )?(?:{MASKS})s?", " ".join(words_of(folder)))
    return match and (match[1] or "")


def _mask_folders(names: set[str], beside_files: bool) -> list[str]:
    """A lone `face_mask` beside `face` may be a class, as may `mask` beside `photo` and `cat`."""
    masked = {name: of for name in names if (of := masked_name(name)) is not None}
    others = names - masked.keys()
    if all(map(says_pictures, others)) and (others or beside_files):
        return list(masked)
    plain = {" ".join(words_of(name)) for name in others}
    twins = [name for name, of in masked.items() if of in plain]
    return twins if twins[1:] else []


def _mask_files(stems: dict[str, str]) -> list[str]:
    """Where one has its picture beside it, those that have lost theirs are masks too."""
    named = {path: match for path, stem in stems.items() if (match := _MASK_FILE.fullmatch(stem))}
    if not named:
        return []
    others = {stem for path, stem in stems.items() if path not in named}
    others |= {_PICTURE_MARK.sub("", stem) for stem in others}
    paired = sum((match["after"] or match["before"]) in others for match in named.values())
    return list(named) if 2 * paired >= len(named) else []
