"""What `fedfill check` says and draws of the data."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from fedfill.data.dataset import Dataset
from fedfill.data.labels import class_counts
from fedfill.data.names import in_table_order
from fedfill.modalities.run_data import RunData
from fedfill.report.data_sheet import MOST_CLASSES, MOST_SITES, data_sheet
from fedfill.storage.store import Store
from fedfill_cli.terminal import say, show_table

MAX_ROWS = 100
MAX_COLUMNS = 30
# Hidden, so that it is never read as a class.
SHEET = Path(".fedfill/data.png")


def show_reading(data: RunData[Any]) -> None:
    for listing in data.listings:
        for line in listing.account():
            say(line)


def show_split(data: RunData[Any], noun: str) -> int:
    """Returns how many clients there are."""
    names, holdings = in_table_order(data.classes.names), data.holdings()
    shown = [data.classes.names.index(name) for name in names[:MAX_COLUMNS]]
    show_table(
        ("client", "domain", *names[:MAX_COLUMNS], "train", "held back"),
        (
            (
                client,
                held.domains[0] if len(held.domains) == 1 else f"{len(held.domains)} domains",
                *(held.train[index] or "." for index in shown),
                held.count,
                held.validation,
            )
            for client, held in list(holdings.items())[:MAX_ROWS]
        ),
        left=2,
    )
    cut = len(holdings) > MAX_ROWS or len(names) > MAX_COLUMNS
    say(
        f"{len(holdings)} client{'s' * (len(holdings) != 1)}, {len(names)} classes, "
        f"{len(data.test or ())} test {noun}s."
        + (f" The table stops at {MAX_ROWS} clients and {MAX_COLUMNS} classes." if cut else "")
    )
    _show_patients(data, noun)
    if tuple(names) != data.classes.names:
        say(
            f"The model's outputs are in the order {', '.join(data.classes.names[:12])}"
            f"{', …' * (len(names) > 12)}. data.classes sets another."
        )
    return len(holdings)


def _show_patients(data: RunData[Any], noun: str) -> None:
    parts = [part for own in data.clients.values() for part in (own.train, own.validation)]
    groups = Counter(entry.group for part in (*parts, data.test) if part for entry in part.entries)
    alone = groups.pop(None, 0)
    if groups or any("patient" in each.columns.values() for each in data.listings):
        say(
            f"{len(groups):,} patients or groups each stay on one side of every split."
            + (f" {alone:,} {noun}s name none, and are split one by one." if alone else "")
        )


def show_gaps(data: RunData[Any], noun: str) -> None:
    told = tuple(reason for listing in data.listings for reason in listing.ignored)
    for reason, count in data.left_out.items():
        if not reason.endswith(told):
            say(f"Left out of training, as they {reason}: {count:,}.")
    if data.test is not None:
        counts = class_counts(data.test.labels, len(data.classes))
        if absent := [data.classes.names[index] for index in np.flatnonzero(counts == 0)]:
            lacking = "sensitivity for those" if data.classes.multi_label else "balanced accuracy"
            say(
                f"The test data has no {noun} of {', '.join(absent[:MAX_COLUMNS])}"
                f"{', …' * (len(absent) > MAX_COLUMNS)}, so there will be no {lacking}."
            )


def draw_sheet(data: RunData[Any]) -> None:
    """It shows real pictures, so its folder is the owner's alone, and keeps Git out by itself."""
    own = [part for client in data.clients.values() for part in (client.train, client.validation)]
    parts = {name: sets for name, sets in {"training": own, "test": [data.test]}.items() if sets}
    if not isinstance(data.test, Dataset):
        return
    picture = data_sheet(parts, data.classes)
    try:
        SHEET.parent.mkdir(0o700, exist_ok=True)
        (SHEET.parent / ".gitignore").write_text("*\n")
        Store.at(SHEET.parent).write(SHEET.name, picture)
    except OSError as error:
        say(f"No contact sheet was drawn, as {SHEET} cannot be written: {error.strerror}.")
        return
    sites = {site for held in data.holdings().values() for site in held.domains}
    cut = len(sites) > MOST_SITES or len(data.classes) > MOST_CLASSES
    limit = f" It stops at {MOST_CLASSES} classes and {MOST_SITES} sites." if cut else ""
    say(f"Look at what the model will see, by class and site: {SHEET}{limit and '.'}{limit}")
