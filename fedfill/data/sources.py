"""From the name of a data source to the images or clips that it lists."""

import posixpath
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache

from fedfill.base.errors import InputError
from fedfill.data import lists
from fedfill.data.arrays import read_arrays
from fedfill.data.columns import column_key
from fedfill.data.entry import Entry, Side
from fedfill.data.files import File, locate, whole_url
from fedfill.data.folders import read_folders, unignored_files
from fedfill.data.hub import HUB_PREFIX, download_shards
from fedfill.data.listing import USUAL, Listing
from fedfill.data.modality import Modality, WrongKindError
from fedfill.data.names import side_named, tidy_name
from fedfill.data.parquet import add_shards
from fedfill.data.patients import TAG
from fedfill.data.tables import CSV_SUFFIXES, JSON_SUFFIXES
from fedfill.settings.data import DataSettings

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
    if rules.multi_label and entries[0].labels is None:
        raise InputError(
            f"{source} is read as {listing.form}, where each {kind.noun} has one class."
            " data.multi_label needs a list of files and their labels."
        )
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
        _doubt_tables_beside(listing, files)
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
    if "split" not in listing.columns.values() and not any(sides.values()):
        _split_by_folders(listing, files)


def _hub_lists(listing: Listing, files: Mapping[str, File]) -> list[str]:
    """A table of that name which labels no files is only a note."""
    is_list = lists.header_test_for(
        listing, ["file"] if listing.rules.multi_label else lists.NEEDED
    )
    return [
        path
        for path, file in files.items()
        if posixpath.basename(path).lower() in HUB_LISTS
        and (file.suffix == ".parquet" or is_list(lists.open_list(file, listing).header))
    ]


def _split_by_folders(listing: Listing, files: Mapping[str, File]) -> None:
    """One table at the top may list the files of `train/` and of `test/`."""
    tops = {whole_url(f.url): side_named(path.partition("/")[0]) for path, f in files.items()}
    sides = [tops.get(entry.name) for entry in listing.entries]
    if all(sides) and len(set(sides)) > 1:
        pairs = zip(listing.entries, sides, strict=True)
        listing.entries = [replace(entry, side=side) for entry, side in pairs]


def _doubt_tables_beside(listing: Listing, files: Mapping[str, File]) -> None:
    """Class folders know nothing of the patients and splits that a table beside them names."""
    for path, file in files.items():
        if "/" in path or file.suffix not in CSV_SUFFIXES | {".jsonl"}:
            continue
        with suppress(InputError):  # it is no table that could be used
            header = lists.open_list(file, listing, ["file"]).header
            for role in ("patient", "split"):
                is_known = any(e.group if role == "patient" else e.side for e in listing.entries)
                if not is_known and lists.header_test_for(listing, ["file", role])(header):
                    listing.doubts.append(
                        f"{file.url} names each file's {role}, which the folders do not. Give that"
                        " list as the data, or leave it out with data.ignore."
                    )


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
