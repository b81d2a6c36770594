"""From the name of a data source to the images or clips that it lists."""

import unicodedata
from dataclasses import replace
from functools import cache

from fedfill.base.errors import InputError
from fedfill.data import lists, tables
from fedfill.data.entry import Entry
from fedfill.data.files import File, files_below, locate
from fedfill.data.folders import read_folders
from fedfill.data.hub import HUB_PREFIX, download_shards
from fedfill.data.modality import Modality, WrongKindError
from fedfill.data.parquet import read_parquet

DEMO_PREFIX = "demo:"


def list_entries(source: str, kind: Modality) -> list[Entry]:
    entries = _read(source, kind)
    if not entries:
        raise InputError(f"{source} holds no {kind.noun}s.")
    tidy = cache(tidy_name)
    for row, each in enumerate(entries):
        if (names := (tidy(each.label), tidy(each.domain))) != (each.label, each.domain):
            entries[row] = replace(each, label=names[0], domain=names[1])
    return entries


def tidy_name(name: str) -> str:
    """macOS stores accents decomposed, and other systems composed."""
    return unicodedata.normalize("NFC", name.strip())


def _read(source: str, kind: Modality) -> list[Entry]:
    if source in kind.demos:
        return kind.demos[source]()
    if source.startswith(DEMO_PREFIX):
        raise WrongKindError(f"{source} holds no {kind.noun}s. Change data.train or data.kind.")
    if source.startswith(HUB_PREFIX):
        return read_parquet(download_shards(source), kind)
    if file := File.at(place := locate(source)):
        if file.suffix in tables.CSV_SUFFIXES:
            return lists.read_list(file, kind)
        if file.suffix in tables.JSON_SUFFIXES:
            raise WrongKindError(f"{source} is no list of {kind.noun}s.")
        if file.suffix in (".xls", ".xlsx", ".ods"):
            raise InputError(f'{source} is a workbook. Save its list as "CSV UTF-8".')
        return read_parquet([file], kind)
    files = files_below(place)
    shards = [f for f in files if f.suffix == ".parquet" and "/" not in f.url[len(place) + 1 :]]
    if len({shard.stem.split("-")[0] for shard in shards} & {"train", "test"}) == 2:
        raise InputError(f"{source} holds both training and test files. Name one of the files.")
    return read_parquet(shards, kind) or read_folders(place, files, kind)
