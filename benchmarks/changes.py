"""What new photographs, a new class and a site's leaving cost, from SITE/CLASS folders."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks.runs import SEEDS, bench, spread, train
from fedfill.data.entry import Entry, bytes_of
from fedfill.data.sources import list_entries
from fedfill.modalities.registry import IMAGE
from fedfill.runs.run_folder import MODEL_FOLDER, WEIGHTS_FILE
from fedfill_cli.terminal import say

MORE = 0.05
AS_IN_A_PROJECT = ("subflows=true", "history.enabled=true")

Training = Callable[..., dict[str, Any]]  # by the name of its folder

app = typer.Typer(help="DATA is a Parquet file with domains.")


def lay_out(entries: Sequence[Entry], home: Path) -> None:
    for entry in entries:
        (folder := home / "photos" / entry.domain / entry.label).mkdir(parents=True, exist_ok=True)
        (folder / f"{len(list(folder.iterdir()))}.jpg").write_bytes(bytes_of(entry.content))


def sample(data: Path, count: int, seed: int) -> list[Entry]:
    entries = list_entries(str(data), IMAGE)
    return [entries[row] for row in np.random.default_rng(seed).permutation(len(entries))[:count]]


def run(
    home: Path, presets: Sequence[str], usual: Sequence[str], name: str, *more: str
) -> dict[str, Any]:
    given = [f"data.train={home / 'photos'}", "clients.partition=natural", "clients.per_round=3"]
    given += ["data.upper_folders=sites", "data.test=null"]
    return train(home / name, presets, [*given, *usual, *more], goes_on=True)


def timed(home: Path) -> np.ndarray:
    """Seconds on the clock, and on the CPU for this process and its children."""
    started = time.perf_counter(), sum(os.times()[:4])
    run(home, ["images", "frozen"], AS_IN_A_PROJECT, "run")
    return np.array([time.perf_counter(), sum(os.times()[:4])]) - started


@app.command()
def photographs(data: Path, count: int = 1000) -> None:
    """With nothing cached, and then with 5% more. Imports and Prefect's start are aside."""
    ratios = []
    with bench(), tempfile.TemporaryDirectory() as name:
        lay_out(sample(data, 40, 0), home := Path(name))
        timed(home)  # whatever loads on first use
        for seed in SEEDS:
            os.environ["FEDFILL_CACHE"] = str((home := Path(name, str(seed))) / "cache")
            entries = sample(data, round(count * (1 + MORE)), seed)
            lay_out(entries[:count], home)
            first = timed(home)
            lay_out(entries[count:], home)
            ratios.append((second := timed(home)) / first)
            say(f"Clock and CPU: {first.round(1)} s, and then {second.round(1)} s.")
            shutil.rmtree(home)
    for kind, own in zip(("clock", "CPU"), zip(*ratios, strict=True), strict=True):
        say(f"{kind}: {median(own):.2f} ({min(own):.2f} to {max(own):.2f}) of the first time.")


@app.command()
def sites(
    data: Path,
    presets: Annotated[list[str], typer.Option("--preset")],
    assignments: Annotated[list[str] | None, typer.Option("--set")] = None,
    count: int = 10_000,
    leaving: bool = True,
) -> None:
    """For each seed, another site joins with a class that only it has, and then the next leaves."""
    found: dict[str, list[float]] = {}
    with bench():
        for seed in SEEDS:
            entries, more = sample(data, count, seed), [*(assignments or ()), f"seed={seed}"]
            late, leaver = sorted({entry.domain for entry in entries})[seed : seed + 2]
            label = sorted({entry.label for entry in entries})[seed]
            with tempfile.TemporaryDirectory() as name:
                train_as = partial(run, home := Path(name), presets, more)
                lay_out([e for e in entries if e.domain != late and e.label != label], home)
                train_as("run")
                lay_out([entry for entry in entries if entry.domain == late], home)
                shares = joined(train_as, label)
                shares |= left(train_as, home, leaver) if leaving else {}
            for key, share in shares.items():
                found.setdefault(key, []).append(share)
    for key, by_seed in found.items():
        say(f"{key}: {spread(by_seed)}")


def joined(train_as: Training, label: str) -> dict[str, float]:
    shares: dict[str, float] = {}
    for key, summary in {"went on": train_as("run"), "fresh": train_as("fresh")}.items():
        recall = summary["by_class"][label]["recall"]
        shares |= {key: summary["accuracy"], f"{key}, on the new class": recall}
    return shares


def left(train_as: Training, home: Path, site: str) -> dict[str, float]:
    scores = train_as("run", f"clients.without={site}")["comparison"]
    shutil.rmtree(home / "photos" / site)
    never = train_as("never")["accuracy"]
    ours, theirs = ((home / n / MODEL_FOLDER / WEIGHTS_FILE).read_bytes() for n in ("run", "never"))
    say(f"Without {site}, the same bytes: {ours == theirs}")
    return {"with it": scores["earlier_accuracy"], "forgot": scores["accuracy"], "never": never}


if __name__ == "__main__":
    app()
