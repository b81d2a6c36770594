"""A run beside its baselines: the report, and the metrics and plot data that DVC reads."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from fedfill.errors import InputError
from fedfill.report.page import render
from fedfill.report.results import HEADLINE, OWN_FIGURES, Result
from fedfill.report.spreadsheet import as_csv
from fedfill.storage.run_folder import REPORT_FILE, RunFolder
from fedfill.storage.store import Store


def write_comparison(run: str, baselines: Sequence[str], out: Path) -> list[Result]:
    results = [Result.read(RunFolder.at(path)) for path in (*baselines, run)]
    names = Counter(result.name for result in results)
    results = [replace(r, name=r.folder.url) if names[r.name] > 1 else r for r in results]
    data = results[-1].folder.record().inputs["data"]
    if others := [r.name for r in results if r.folder.record().inputs["data"] != data]:
        raise InputError(f"{', '.join(others)} had other data than {run}, so cannot be compared.")

    target = Store(out)
    target.write(REPORT_FILE, render(results[-1], results[:-1]).encode())
    keys = (*HEADLINE, *OWN_FIGURES)
    metrics = {r.name: {key: r.summary[key] for key in keys if key in r.summary} for r in results}
    target.write("metrics.json", json.dumps(metrics, indent=1).encode())
    curves = zip_longest(*(result.summary["accuracy_by_round"] for result in results))
    rows = ([number, *row] for number, row in enumerate(curves, start=1))
    target.write("accuracy.csv", as_csv(["round", *(result.name for result in results)], rows))
    return results
