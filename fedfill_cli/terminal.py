"""What the command prints. Results go to standard output, and everything else to standard error."""

import io
import logging
import os
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from fedfill.base.narration import narrate, printable
from fedfill.base.progress import console as diagnostics

UNLIMITED_WIDTH = 10_000


def set_up() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    if not diagnostics.is_terminal:
        os.environ.setdefault("TQDM_DISABLE", "1")
    logging.getLogger("fedfill").handlers = []
    narrate()


def say(text: str) -> None:
    print(printable(text))


def complain(message: str, detail: str = "") -> None:
    diagnostics.print(printable(f"error: {message}"), style="red")
    if detail:
        diagnostics.print(printable(detail))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns hold text; the others are numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        table.add_column(printable(title), justify="left" if index < left else "right")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    # Too wide a table wraps in the terminal, which is better than cut figures.
    Console(markup=False, emoji=False, highlight=False, width=UNLIMITED_WIDTH).print(table)
