"""A CSV list of files and their labels."""

import posixpath
import unicodedata
from collections.abc import Iterator
from functools import cache

from fedfill.base.errors import InputError
from fedfill.data.entry import NO_DOMAIN, Entry
from fedfill.data.files import File, files_in
from fedfill.data.modality import Modality, WrongKindError
from fedfill.data.tables import csv_rows
from fedfill.storage.s3 import PREFIX

COLUMNS = {
    "file": ("path", "file", "file_name", "filename", "file_path", "filepath", "image", "audio"),
    "label": ("label", "class"),
    "domain": ("domain", "site"),
    "group": ("group", "patient", "patient_id"),
}


def read_list(table: File, kind: Modality) -> list[Entry]:
    entries: dict[str, Entry] = {}
    suits = False
    for where, file, cells in _rows(table, needed=2):
        domain = cells.get("domain", NO_DOMAIN)
        entry = Entry(file.url, file, cells["label"], domain, cells.get("group"))
        if entries.setdefault(file.url, entry) != entry:
            raise InputError(
                f"{where} lists {file.url} again, with another label, domain or group."
            )
        suits = suits or kind.holds(file)
    if entries and not suits:
        raise WrongKindError(f"{table.url} lists no {kind.name} files ({kind.formats}).")
    return list(entries.values())


def listed_files(table: File) -> list[File]:
    """With or without labels."""
    return [file for _, file, _ in _rows(table, needed=1)]


def _rows(table: File, needed: int) -> Iterator[tuple[str, File, dict[str, str]]]:
    """Paths start from the list's own folder. A missing file is later named as unreadable."""
    listing = cache(lambda folder: {_composed(file.url): file for file in files_in(folder)})
    for where, cells in csv_rows(table, COLUMNS, needed):
        url = _resolved(cells["file"].replace("\\", "/"), table.url)
        folder = posixpath.dirname(url)
        forms = (unicodedata.normalize(form, folder) for form in ("NFC", "NFD"))
        found = (listing(each).get(_composed(url)) for each in (folder, *forms))
        yield where, next(filter(None, found), File(url)), cells


def _resolved(path: str, table: str) -> str:
    if path.startswith(PREFIX):
        return path
    if not table.startswith(PREFIX):
        return posixpath.normpath(posixpath.join(posixpath.dirname(posixpath.abspath(table)), path))
    # A list from S3 must not lead to this machine's files.
    folder = posixpath.dirname(table.removeprefix(PREFIX))
    return PREFIX + posixpath.normpath(f"{folder}/{path}")


def _composed(url: str) -> str:
    return unicodedata.normalize("NFC", url)
