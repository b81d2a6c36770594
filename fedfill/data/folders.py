"""Files in class folders, which may lie above or below those of sites, patients and splits."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

from fedfill.base.errors import InputError, bullets
from fedfill.data.entry import NO_DOMAIN, Entry, patient_key
from fedfill.data.files import File, files_below
from fedfill.data.layout import UPPER, levels_of
from fedfill.data.listing import NOTES, Listing
from fedfill.data.masks import masks_among
from fedfill.data.modality import WrongKindError
from fedfill.data.names import side_named
from fedfill.data.tables import TABLE_SUFFIXES

MASKED = "are masks"

Place = tuple[str, ...]


def read_folders(listing: Listing, files: Mapping[str, File]) -> None:
    """`files` are by their paths inside the source."""
    samples, lost = sifted(listing, files)
    if not samples:
        raise WrongKindError(
            f"{listing.source} holds no {listing.kind.name} files ({listing.kind.formats})."
            f"{listing.losses()}"
        )
    places = {path: _place(path.rpartition("/")[0]) for path in samples}
    levels = _levels(listing, files, places)
    _refuse_lost_classes(listing, lost, set(places.values()), levels.index("class") + 1)
    listing.has_upper_folders = UPPER in levels
    listing.form = f"folders of {'/'.join(levels).replace(UPPER, 'site')}"

    key_of = cache(patient_key)
    for path, place in places.items():
        named, file = dict(zip(levels, place, strict=False)), files[path]
        site = named.get("site") or named.get(UPPER, NO_DOMAIN)
        keys = (key_of(named["patient"]),) if "patient" in named else ()
        side = side_named(named["split"]) if "split" in named else None
        if "split" in named and not side:
            raise InputError(
                f"{file.url} lies in a split that is not train, validation or test. Change"
                " data.layout, or leave it out with data.ignore."
            )
        group = keys[0] if keys else None
        listing.entries.append(Entry(file.url, file, named["class"], site, group, keys, side))


def unignored_files(listing: Listing, root: str) -> dict[str, File]:
    """By their paths inside `root`."""
    found = files_below(root, listing.ignore_hidden)
    files = {file.url.removeprefix(root).lstrip("/"): file for file in found}
    return {path: file for path, file in files.items() if listing.passes(path)}


def sifted(listing: Listing, files: Mapping[str, File]) -> tuple[list[str], list[str]]:
    """The paths of the samples, and of what else might have been meant as one."""
    kind, held, lost = listing.kind, [], []
    for path, file in files.items():
        if kind.holds(file):
            held.append(path)
        else:
            listing.ignore_other(file)
            lost += [path] * (file.suffix not in NOTES)
    masks = masks_among(held) if kind.name == "image" else set()
    masks = {path for path in masks if listing.verdict(path) is None}
    for path in sorted(masks):
        listing.ignore(MASKED, path)
    return [path for path in held if path not in masks], lost


def _place(folder: str) -> Place:
    return tuple(map(sys.intern, folder.split("/"))) if folder else ()


def _levels(listing: Listing, files: Mapping[str, File], places: Mapping[str, Place]) -> list[str]:
    depths = Counter(map(len, places.values()))
    depth = max(sorted(depths, reverse=True), key=depths.__getitem__, default=0)
    if not depth:
        tables = [file.url for file in files.values() if file.suffix in TABLE_SUFFIXES]
        advice = "give a list of files and labels" + (f", such as {tables[0]}" if tables else "")
        raise InputError(
            f"The files in {listing.source} lie in no class folders. Put them there, or {advice}."
        )
    # The test data may lack a level that the training data has. Then the setting is not for it.
    told = listing.rules.layout.split("/") if listing.rules.layout else []
    is_told = 0 < len(told) <= depth
    strays = [
        p for p, at in places.items() if (len(at) < len(told) if is_told else len(at) != depth)
    ]
    if strays:
        deeper = "" if is_told else " If folders inside a class mean nothing, set data.layout."
        raise InputError(
            f"Most files in {listing.source} lie {depth} folder{'s' * (depth > 1)} deep, and these"
            f" do not. Move them, or leave them out with data.ignore.{deeper}"
            + bullets([files[path].url for path in strays], most=10)
        )
    if is_told:
        listing.applied.add("layout")
        return told
    return levels_of(listing, set(places.values()), has_masks=MASKED in listing.ignored)


def _refuse_lost_classes(
    listing: Listing, lost: Sequence[str], places: set[Place], depth: int
) -> None:
    read = {place[:end] for place in places for end in range(depth + 1)}
    for path in lost:
        if (place := _place(path.rpartition("/")[0])[:depth]) not in read:
            raise InputError(
                f"No file in {listing.source}/{'/'.join(place)} is {listing.kind.formats}, so all"
                f" would be lost, such as {path.rpartition('/')[2]}. Convert them, or leave the"
                " folder out with data.ignore."
            )
