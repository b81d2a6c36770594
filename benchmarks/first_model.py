"""How long one waits for a first model, from SITE/CLASS folders and with nothing cached."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
import typer
from PIL import Image
from transformers import AutoModel

from benchmarks.runs import bench, train
from fedfill.data.disk_cache import cache_folder
from fedfill.data.entry import bytes_of
from fedfill.data.sources import list_entries
from fedfill.modalities.registry import IMAGE
from fedfill.settings import resolve
from fedfill_cli.terminal import say

PARTS, BATCH_SIZE = ("train", "test"), 32
COMMANDS = (
    ("fedfill init study --train train --test test", "."),
    ("fedfill check", "study"),
    ("dvc repro", "study"),
)


def lay_out(data: Path, home: Path) -> None:
    for part in PARTS:
        for row, entry in enumerate(list_entries(str(data / f"{part}.parquet"), IMAGE)):
            (folder := home / part / entry.domain / entry.label).mkdir(parents=True, exist_ok=True)
            (folder / f"{row}.jpg").write_bytes(bytes_of(entry.content))


@torch.inference_mode()
def only_embed(home: Path) -> None:
    chosen = resolve(["images", "frozen"]).model
    model, size = AutoModel.from_pretrained(chosen.name).eval(), (chosen.image_size,) * 2
    files = [file for part in PARTS for file in (home / part).rglob("*.jpg")]
    for start in range(0, len(files), BATCH_SIZE):
        images = [Image.open(f).convert("RGB").resize(size) for f in files[start:][:BATCH_SIZE]]
        model(torch.from_numpy(np.array(images)).permute(0, 3, 1, 2) / 255)


def solve(home: Path) -> None:
    given = [f"data.{part}={home / part}" for part in PARTS]
    given += ["clients.partition=natural", "subflows=true", "history.enabled=true"]
    train(cache_folder().parent / "run", ["images", "frozen"], given)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def forget(home: Path) -> None:
    os.environ["FEDFILL_CACHE"] = f"{tempfile.mkdtemp(dir=home)}/cache"


def main(data: Path, repeats: int = 3) -> None:
    """DATA is a folder with train.parquet and test.parquet, both with domains."""
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as name:
        lay_out(data, home := Path(name))
        forget(home)
        for line, place in COMMANDS:
            taken = seconds(partial(subprocess.run, line.split(), cwd=home / place, check=True))
            say(f"{line}: {taken:.0f} s")
        summary = json.loads((home / "study/runs/best/summary.json").read_text())
        say(f"best: {summary['accuracy']:.1%}; {summary['sites_alone']}")

        ratios = []
        with bench():
            for _ in range(repeats):
                forget(home)
                bare, own = (seconds(partial(work, home)) for work in (only_embed, solve))
                say(f"A bare loop took {bare:.0f} s, and frozen {own:.0f} s.")
                ratios.append(own / bare)
        say(f"frozen takes {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) of it.")


if __name__ == "__main__":
    typer.run(main)
