"""The choices behind `frozen` and `best`, scored on training images that are kept aside."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Annotated
from unittest.mock import patch

import torch
import typer
from torch import Tensor
from torch.nn.functional import linear

from benchmarks.runs import SEEDS
from fedfill.engine.loading import load
from fedfill.methods.frozen import discriminant
from fedfill.methods.frozen.discriminant import Discriminant
from fedfill.methods.frozen.sums import Sums
from fedfill.settings import resolve
from fedfill_cli.terminal import set_up, show_table

MOST, ASIDE = 2500, 700
# Real images of three of the classes, and of the others.
CASES = {"1": (1, 1), "5": (5, 5), "20": (20, 20), "rare": (2, MOST), "absent": (0, MOST)}
CASES["all"] = MOST, MOST
LEAST_WORTHS = (None, 1, 10, 30)  # of a class's synthetic images, in real ones
ALLOWANCES = (0, 0.5, 1)

Embedded = tuple[Tensor, Tensor]


def embedded(file: Path, size: int) -> Embedded:
    given = [f"data.train={file}", f"model.image_size={size}", "clients.pooled=true"]
    run = load(resolve(["images", "frozen"], assignments=given))
    (own,) = run.data.clients.values()
    data = own.train[torch.randperm(len(own.train), generator=_random(0))[:MOST].numpy()]
    return run.classifier.features(data.pixels), torch.from_numpy(data.labels)


def accuracy(
    real: Embedded, drawn: Sums | None, most: tuple[int, int], allowance: float, seed: int
) -> float:
    (features, labels), classes = real, int(real[1].max()) + 1
    aside, rest = torch.randperm(len(labels), generator=_random(seed)).tensor_split([ASIDE])
    order = enumerate(torch.randperm(classes, generator=_random(seed)))
    rows = torch.cat([rest[labels[rest] == label][: most[place >= 3]] for place, label in order])
    solved = Discriminant.of(Sums.of(features[rows], labels[rows], classes), drawn)
    answers = linear(features[aside], **replace(solved, allowance=allowance).head(1)).argmax(1)
    return 100 * float((answers == labels[aside]).float().mean())


def _random(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def main(data: Path, sizes: Annotated[list[int] | None, typer.Option("--size")] = None) -> None:
    """DATA is a folder with train.parquet and gallery.parquet."""
    set_up()
    for size in sizes or (112, 140, 168):
        real, gallery = (embedded(data / f"{part}.parquet", size) for part in ("train", "gallery"))
        drawn, rows = Sums.of(*gallery, int(real[1].max()) + 1), []
        for worth, allowance in product(LEAST_WORTHS, ALLOWANCES):
            with patch.object(discriminant, "MISSES", (discriminant.MISSES[0], 1 / (worth or 1))):
                scores = [
                    fmean(
                        accuracy(real, drawn if worth else None, most, allowance, s) for s in SEEDS
                    )
                    for most in CASES.values()
                ]
            rows.append((worth or "no gallery", allowance, *(f"{each:.1f}" for each in scores)))
        show_table((f"{size} px: least worth", "allowance", *CASES), rows)


if __name__ == "__main__":
    typer.run(main)
