"""Text files of rows, as spreadsheets and editors save them."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from fedfill.base.errors import InputError
from fedfill.data.files import File

CSV_SUFFIXES, JSON_SUFFIXES = {".csv", ".tsv"}, {".json", ".jsonl", ".ndjson"}
TABLE_SUFFIXES = CSV_SUFFIXES | JSON_SUFFIXES | {".parquet"}
SEPARATORS = ",\t;|"
MOST_TITLE_LINES, MOST_CLOSING_LINES = 50, 5
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale|totaal|somme|count)\W*", re.I)
FIGURE = re.compile(r"[\d\s.,%+-]*|=.*")
OBJECT_LINES = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{")
UNSEEN = re.compile(r"\x1b\[[\d;]*m|[\x00\u200b\u2060\ufeff]")  # colours, padding, no width
NO_SAMPLE = "are titles, totals or repeated headers"

IsHeader = Callable[[Sequence[str]], bool]


@dataclass(frozen=True)
class Table:
    url: str
    header: Sequence[str]
    # A column's cells, of which a missing one is empty. None if they are no plain values.
    cells: Callable[[int], Sequence[str] | None]
    where: Callable[[int], str]  # how messages refer to a row
    asides: list[str] = field(default_factory=list)  # where lines stand that are no rows
    separator: str = ""
    # A column's cells if they are lists, of which a missing one is None.
    lists: Callable[[int], Sequence[Sequence[str] | None] | None] = lambda at: None


def text_of(file: File) -> str:
    try:
        content = file.read_bytes()
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise InputError(f'{file.url} is not Unicode. Save it as "UTF-8" or "CSV UTF-8".') from None
    except OSError as error:
        raise InputError(f"{file.url} cannot be read: {error}.") from None


def read_table(file: File, is_header: IsHeader) -> Table:
    if file.suffix in JSON_SUFFIXES:
        return _of_objects(file.url, _objects(file))
    return _of_lines(file.url, text_of(file), is_header)


def _of_lines(url: str, text: str, is_header: IsHeader) -> Table:
    stream = io.StringIO(text, newline="")
    above, separator = _find_header(islice(stream, MOST_TITLE_LINES), is_header)
    stream.seek(0)
    titles = enumerate(islice(stream, above), 1)
    asides = [f"line {number}" for number, line in titles if line.strip(f"{SEPARATORS} \r\n")]
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        header = next(reader, [])
        numbered = ((above + reader.line_num, row) for row in reader)
        rows = {line: row for line, row in numbered if any(map(str.strip, row))}
    except csv.Error as error:
        line = above + reader.line_num
        raise InputError(f"{url}, line {line}, is not valid CSV: {error}.") from None
    closing = set(islice(reversed(rows), MOST_CLOSING_LINES))
    for line, row in list(rows.items()):
        if row == header or (line in closing and _is_total(row)):
            asides.append(f"line {line}")
            del rows[line]
        elif any(map(str.strip, row[len(header) :])):
            raise InputError(
                f"{url}, line {line} has more cells than the header. Put quotes round text."
            )
    lines = list(rows)

    def cells(at: int) -> list[str]:
        return [_tidy(row[at]) if at < len(row) else "" for row in rows.values()]

    return Table(url, header, cells, lambda row: f"{url}, line {lines[row]}", asides, separator)


def _find_header(lines: Iterable[str], is_header: IsHeader) -> tuple[int, str]:
    """How many lines stand above it, and its separator. If none is one, the first of the widest."""
    best, found = (False, 0), (0, ",")
    for above, line in enumerate(lines):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
            if (merit := (is_header(cells), sum(map(bool, cells)))) > best:
                best, found = merit, (above, separator)
        if best[0]:
            break
    return found


def _is_total(row: Sequence[str]) -> bool:
    first, *others = filter(None, map(str.strip, row))
    return bool(TOTAL.fullmatch(first)) and all(map(FIGURE.fullmatch, others))


def _objects(file: File) -> dict[str, Any]:
    """By where each stands."""
    text = text_of(file)
    # Either form comes under either name: `datasets` writes lines into a .json file.
    if OBJECT_LINES.match(text) or not (file.suffix == ".json" or text.lstrip().startswith("[")):
        lines = enumerate(io.StringIO(text, newline=None), 1)
        places = ((f"{file.url}, line {number}", line) for number, line in lines if line.strip())
        return {where: _parsed(line, where) for where, line in places}
    whole = _parsed(text, file.url)
    examples = whole.get("examples") if isinstance(whole, dict) else whole
    if not isinstance(examples, list):
        raise InputError(f"{file.url} must hold a list, or an object with a list of examples.")
    return {f"{file.url}, example {number}": each for number, each in enumerate(examples, 1)}


def _parsed(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {error}.") from None


def _of_objects(url: str, objects: dict[str, Any]) -> Table:
    for where, each in objects.items():
        if not isinstance(each, dict):
            raise InputError(f"{where} must be a JSON object.")
    header = list(dict.fromkeys(key for each in objects.values() for key in each))

    def cells(at: int) -> list[str] | None:
        values = [each.get(header[at]) for each in objects.values()]
        if any(isinstance(value, dict | list) for value in values):
            return None
        return ["" if value is None else _tidy(str(value)) for value in values]

    def lists(at: int) -> list[list[str] | None] | None:
        values = [each.get(header[at]) for each in objects.values()]
        if not any(isinstance(value, list) for value in values):
            return None
        return as_lists([v if v is None or isinstance(v, list) else [v] for v in values])

    return Table(url, header, cells, list(objects).__getitem__, lists=lists)


def as_lists(rows: Sequence[list[Any] | None]) -> list[list[str] | None] | None:
    """None unless they hold only plain values."""
    if not all(isinstance(value, str | int | float) for row in rows for value in row or ()):
        return None
    return [row and [_tidy(str(+v if isinstance(v, bool) else v)) for v in row] for row in rows]


def _tidy(cell: str) -> str:
    return UNSEEN.sub("", cell).strip().replace("\r\n", "\n")
