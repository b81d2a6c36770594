"""From the name of a data source to the images or clips that it lists."""

import posixpath
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache

from fedfill.base.errors import InputError
from fedfill.data import lists
from fedfill.data.arrays import read_arrays
from fedfill.data.columns import column_key, header_test
from fedfill.data.entry import Entry, Side
from fedfill.data.files import File, locate
from fedfill.data.folders import read_folders, unignored_files
from fedfill.data.hub import HUB_PREFIX, download_shards
from fedfill.data.listing import USUAL, Listing
from fedfill.data.modality import Modality, WrongKindError
from fedfill.data.names import side_named, tidy_name
from fedfill.data.parquet import add_shards
from fedfill.data.patients import TAG
from fedfill.data.tables import CSV_SUFFIXES, JSON_SUFFIXES
from fedfill.settings.data import DataSettings

__all__ = ["list_entries", "read_source", "tidy_name"]

DEMO_PREFIX = "demo:"
HUB_LISTS = {"metadata.csv", "metadata.jsonl", "metadata.parquet"}
ADVICE = {
    **dict.fromkeys((".xls", ".xlsx", ".ods"), 'a workbook. Save its list as "CSV UTF-8"'),
    **dict.fromkeys((".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"), "an archive. Unpack it"),
}


def list_entries(source: str, kind: Modality, rules: DataSettings = USUAL) -> list[Entry]:
    return read_source(source, kind, rules).entries


def read_source(source: str, kind: Modality, rules: DataSettings = USUAL) -> Listing:
    _read(listing := Listing(source, kind, rules))
    if not (entries := listing.entries):
        raise InputError(f"{source} holds no {kind.noun}s.{listing.losses()}")
    told = {column_key(name): role for name, role in rules.columns.items()}
    reads_tags, tidy = told.get(column_key(TAG)) != "ignore", cache(tidy_name)
    for row, each in enumerate(entries):
        label, domain = tidy(each.label), tidy(each.domain)
        if (label, domain, reads_tags) != (each.label, each.domain, True):
            entries[row] = replace(each, label=label, domain=domain, reads_tags=reads_tags)
    listing.spell_as(listing.declared)
    return listing


def _read(listing: Listing) -> None:
    source, kind = listing.source, listing.kind
    if source in kind.demos:
        listing.entries, listing.form = kind.demos[source](), "the demo's data"
    elif source.startswith(DEMO_PREFIX):
        raise WrongKindError(f"{source} holds no {kind.noun}s. Change data.train or data.kind.")
    elif source.startswith(HUB_PREFIX):
        _read_tables(listing, dict.fromkeys(download_shards(source)))
    elif not (file := File.at(locate(source))):
        _read_folder(listing, locate(source))
    elif file.suffix in ADVICE:
        raise InputError(f"{source} is {ADVICE[file.suffix]}.")
    elif file.suffix in kind.suffixes:
        raise InputError(f"{source} is one {kind.noun}. Give class folders, or a list.")
    elif file.suffix == ".npz":
        read_arrays(listing, file)
    else:
        _read_tables(listing, {file: None})


def _read_folder(listing: Listing, root: str) -> None:
    files = unignored_files(listing, root)
    tables = _hub_lists(listing, files) or _shards(listing, files)
    if not tables:
        read_folders(listing, files)
        return
    # As the Hub has it, a table's name or its folder's tells its split.
    sides = {files[path]: side_named(path) for path in tables}
    if len(set(sides.values())) == 1:
        sides = dict.fromkeys(sides)
    elif None in sides.values() and {"test", "validation"} & set(sides.values()):
        raise InputError(
            f"Some tables in {listing.source} are named after a split, and some are not. Name one"
            " of the files, or leave the others out with data.ignore."
        )
    _read_tables(listing, sides, files.values())


def _hub_lists(listing: Listing, files: Mapping[str, File]) -> list[str]:
    """A table of that name which names no files is only a note."""
    names_files = header_test(lists.names_for(listing.kind), ["file"], listing.rules.columns)
    return [
        path
        for path, file in files.items()
        if posixpath.basename(path).lower() in HUB_LISTS
        and (file.suffix == ".parquet" or names_files(lists.open_list(file, listing).header))
    ]


def _shards(listing: Listing, files: Mapping[str, File]) -> list[str]:
    """Those at the top. If there is nothing else to read, those in one folder, or in splits'."""
    shards = [path for path, file in files.items() if file.suffix == ".parquet"]
    if top := [path for path in shards if "/" not in path]:
        return top
    homes = {posixpath.dirname(path) for path in shards}
    if not shards or any(map(listing.kind.holds, files.values())):
        return []
    if len(homes) > 1 and not all(map(side_named, homes)):
        raise InputError(
            f"{listing.source} has Parquet files in several folders. Name one of them."
        )
    return shards


def _read_tables(
    listing: Listing, tables: Mapping[File, Side | None], others: Collection[File] = ()
) -> None:
    rows, is_text = lists.Rows(listing), CSV_SUFFIXES | JSON_SUFFIXES | {".txt"}
    shards = {file: side for file, side in tables.items() if file.suffix not in is_text}
    add_shards(rows, listing, shards)
    for file, side in tables.items():
        if file not in shards:
            rows.add_list(lists.open_list(file, listing), side)
    rows.close(tables, others)
    first = posixpath.basename(next(iter(tables)).url)
    named = f" ({first}{f' and {len(tables) - 1:,} more' * (len(tables) > 1)})" * bool(others)
    listing.form = f"{'a list of files' if rows.named else 'a table that holds its files'}{named}"
