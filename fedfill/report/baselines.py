"""A run beside its baselines: the report, metrics and plot data for DVC, and copies to share."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from fedfill.base.errors import InputError
from fedfill.report.alone import as_baseline
from fedfill.report.overwriting import PAGE_MARK, refuse, require_ours
from fedfill.report.page import render, write_private_report
from fedfill.report.results import HEADLINE, Result
from fedfill.report.spreadsheet import as_csv
from fedfill.runs.copies import COPIES_FOLDER, is_copy, write_copy
from fedfill.runs.damage import require_intact
from fedfill.runs.run_folder import REPORT_FILE, RUN_FILE, RunFolder
from fedfill.storage.store import Store


def write_comparison(run: str, baselines: Sequence[str], out: Path) -> list[Result]:
    folders = [RunFolder.at(path) for path in (*baselines, run)]
    for folder in folders:
        require_intact(folder)
    *beside, subject = map(Result.read, folders)
    results = [*map(as_baseline, beside), subject]
    names = Counter(result.name for result in results)
    results = [
        replace(each, name=f"{each.name} ({place})") if names[each.name] > 1 else each
        for place, each in enumerate(results, start=1)
    ]
    data = results[-1].folder.record().inputs["data"]
    if others := [r.name for r in results if r.folder.record().inputs["data"] != data]:
        raise InputError(f"{', '.join(others)} had other data than {run}, so cannot be compared.")

    _require_room(target := Store.at(out))
    write_private_report(results[-1], results[:-1])
    target.write(REPORT_FILE, render(results[-1], results[:-1]).encode())
    keys = (*HEADLINE, *(figure.key for each in results for figure in each.figures))
    metrics = {r.name: {key: r.summary[key] for key in keys if key in r.summary} for r in results}
    target.write("metrics.json", json.dumps(metrics, indent=1).encode())
    plotted = [result for result in results if result.summary["accuracy_by_round"]]
    curves = zip_longest(*(result.summary["accuracy_by_round"] for result in plotted))
    rows = ([number, *row] for number, row in enumerate(curves, start=1))
    target.write("accuracy.csv", as_csv(["round", *(result.name for result in plotted)], rows))
    target.remove(COPIES_FOLDER)
    for result in results:
        write_copy(result.folder, target / COPIES_FOLDER / result.name)
    return results


def _require_room(target: Store) -> None:
    if not target.s3 and Path(target.url).is_file():
        raise InputError(f"{target.url} is a file. Give --out a folder.")
    if target.exists(RUN_FILE):
        raise InputError(f"{target.url} is a run folder. Choose another --out.")
    marks = {REPORT_FILE: PAGE_MARK, "metrics.json": b'"images_generated":'}
    require_ours(target, marks | {"accuracy.csv": b"round,"})
    ours = target.exists(REPORT_FILE) or not target.exists("accuracy.csv")
    theirs = [] if ours else ["accuracy.csv"]  # its first word proves little
    copies = target / COPIES_FOLDER
    theirs += [f"{COPIES_FOLDER}/{name}" for name in copies.names() if not is_copy(copies / name)]
    refuse(target, theirs)
