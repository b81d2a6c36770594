"""Printing data frames, as tables or as JSON."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fedfill_cli.terminal import show_table

if TYPE_CHECKING:
    import pandas as pd


def print_json(value: Any) -> None:
    """Data frames anywhere in `value` become lists of rows."""
    print(json.dumps(value, indent=1, default=_rows))


def _rows(frame: "pd.DataFrame") -> Any:
    return json.loads(frame.to_json(orient="records", double_precision=15))


def show_frame(frame: "pd.DataFrame", columns: Sequence[str] = (), left: int = 1) -> None:
    shown = frame[list(columns)] if columns else frame
    rows = shown.astype(object).where(shown.notna(), None).itertuples(index=False)
    show_table(
        [name.replace("_", " ") for name in shown], ([*map(cell, row)] for row in rows), left
    )


def cell(value: object) -> str:
    match value:
        case None | False:
            return ""
        case True:
            return "yes"
        case float():
            return f"{value:.3g}"
        case list():
            return str(len(value))
    return str(value)
