"""CSV files in which no text becomes a formula."""

import csv
import io
from collections.abc import Iterable

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(value: str) -> str:
    return f"'{value}" if value.startswith(FORMULA_STARTS) else value


def as_csv(header: Iterable[str], rows: Iterable[Iterable[object]]) -> bytes:
    table = io.StringIO()
    cells = ([as_text(c) if isinstance(c, str) else c for c in row] for row in (header, *rows))
    csv.writer(table).writerows(cells)
    return table.getvalue().encode(errors="backslashreplace")  # a file's name may not be UTF-8
