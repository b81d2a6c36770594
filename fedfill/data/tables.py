"""Text files of rows, as spreadsheets and editors save them."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fedfill.base.errors import InputError
from fedfill.data.files import File
from fedfill.data.modality import WrongKindError

CSV_SUFFIXES, JSON_SUFFIXES = {".csv", ".tsv"}, {".json", ".jsonl"}
SEPARATORS = "\t;|,"

# What each column may be called. The first so many are `needed`, and any others optional.
Columns = Mapping[str, Sequence[str]]
# Where a row stands, and its cells by column.
Row = tuple[str, dict[str, str]]


def text_of(file: File) -> str:
    try:
        content = file.read_bytes()
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise InputError(f'{file.url} is not Unicode. Save it as "UTF-8" or "CSV UTF-8".') from None
    except OSError as error:
        raise InputError(f"{file.url} cannot be read: {error}.") from None


def csv_rows(file: File, columns: Columns, needed: int = 2) -> Iterator[Row]:
    text = re.sub(r'\A\s*"?sep=.?"?[\r\n]+', "", text_of(file))  # Excel's hint
    first = next((line for line in text.splitlines() if line.strip(f"{SEPARATORS} ")), "")
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(SEPARATORS, key=first.count, reverse=True)  # if a name holds another
    # The comma is for a list of one column.
    delimiter = sniffer.sniff(f"{first[:1000]},", SEPARATORS).delimiter
    stream = io.StringIO(text, newline="")
    lines = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        filled = (cells for cells in lines if any(map(str.strip, cells)))
        header = next(filled, [])
        places = _places(header, columns, file.url, needed)
        for cells in filled:
            where = f"{file.url}, line {lines.line_num}"
            if any(map(str.strip, cells[len(header) :])):
                raise InputError(f"{where} has more cells than the header. Put quotes round text.")
            yield _row(
                where,
                {c: cells[at] for c, at in places.items() if at < len(cells)},
                columns,
                needed,
            )
    except csv.Error as error:
        raise InputError(f"{file.url}, line {lines.line_num}, is not valid CSV: {error}.") from None


def object_row(where: str, found: Any, columns: Columns) -> Row:
    if not isinstance(found, dict):
        raise InputError(f"{where} must be a JSON object.")
    values = list(found.values())
    cells = {column: values[at] for column, at in _places(found, columns, where).items()}
    if nested := [column for column, cell in cells.items() if isinstance(cell, dict | list)]:
        raise InputError(f"{where}: {nested[0]} must be a text or a number.")
    return _row(where, {c: str(cell) for c, cell in cells.items() if cell is not None}, columns)


def _places(header: Iterable[str], columns: Columns, where: str, needed: int = 2) -> dict[str, int]:
    names = [re.sub(r"[\s-]+", "_", name.strip().casefold()) for name in header]
    places = {}
    for column, aliases in columns.items():
        if name := next(filter(names.__contains__, aliases), None):
            if names.count(name) > 1:
                raise InputError(f"{where} has two columns called {name}.")
            places[column] = names.index(name)
    for column in list(columns)[:needed]:
        if column not in places:
            raise WrongKindError(
                f"{where} needs a column called {' or '.join(columns[column])}."
                f" It has: {', '.join(names[:20])[:300] or 'none'}."
            )
    return places


def _row(where: str, cells: dict[str, str], columns: Columns, needed: int = 2) -> Row:
    cells = {c: cell.strip().replace("\r\n", "\n") for c, cell in cells.items() if cell.strip()}
    # Two labels must not differ by a space that only looks alike. A path must stay exact.
    cells |= {
        c: cell.replace("\N{NO-BREAK SPACE}", " ") for c, cell in cells.items() if c != "file"
    }
    if empty := [column for column in list(columns)[:needed] if column not in cells]:
        raise InputError(f"{where} has no {empty[0]}.")
    return where, cells
