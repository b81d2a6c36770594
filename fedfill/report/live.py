"""A run's metrics while it trains, as DVC reads them. They name no client.

They derive from the manifests, so a resumed or forked run has each round once.
"""

import json
from collections.abc import Mapping
from typing import Any

from fedfill.engine.run import Run
from fedfill.report.spreadsheet import as_csv
from fedfill.runs.records import RoundRecord

CURVES_FILE, LATEST_FILE = "live/rounds.csv", "live/metrics.json"
COLUMNS = ("round", "accuracy", "validation_accuracy", "training_loss", "pool_size", "seconds")
FINAL = ("accuracy", "balanced_accuracy", "auroc", "validation_accuracy", "images_generated")

Metrics = dict[str, float]


def of_round(manifest: RoundRecord) -> Metrics:
    pool = {"pool_size": manifest.pool.size}
    return _known({n: pool[n] if n in pool else getattr(manifest, n) for n in COLUMNS})


def of_summary(summary: Mapping[str, Any]) -> Metrics:
    return _known({f"final_{name}": summary.get(name) for name in FINAL})


def write_live(run: Run, final: Metrics) -> None:
    rounds = [of_round(manifest) for manifest in run.folder.manifests()]
    run.folder.write(CURVES_FILE, as_csv(COLUMNS, (map(each.get, COLUMNS) for each in rounds)))
    latest = rounds[-1] if rounds else {"round": 0}
    run.folder.write(LATEST_FILE, json.dumps(latest | final, indent=1).encode())


def _known(values: Mapping[str, float | None]) -> Metrics:
    return {name: value for name, value in values.items() if value is not None}
