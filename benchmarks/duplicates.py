"""The audit's search for near-duplicates and neighbours, beside one that compares all pairs.

DATA has the Parquet files of cifar10/, pacs/ and office-caltech/. Their pictures are also turned
and mirrored, to have enough. One in twenty is then replaced by a damaged copy of another.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.runs import SEEDS, spread
from fedfill.base.progress import track
from fedfill.data import likeness
from fedfill.data.pixel_view import Pixels, Rows
from fedfill.data.sources import list_entries
from fedfill.modalities.image.decoding import decode, to_pixels
from fedfill.modalities.registry import IMAGE
from fedfill.runs.pool.measures import NEIGHBOURS
from fedfill_cli.terminal import show_table

SETS = ("cifar10", "pacs", "office-caltech")
SIZES = (10_000, 30_000, 100_000)
MOST_EXACT = 30_000
COPIED = 0.05
SECONDS, GROWTH, GAIN = "CPU seconds", "for each image, over the smallest", "all pairs, over ours"


def sketches_of(data: Path) -> Pixels:
    files = [file for name in SETS for file in sorted((data / name).glob("*.parquet"))]
    entries = [entry for file in files for entry in list_entries(str(file), IMAGE)]
    pictures = (decode(entry.content) for entry in track(entries, "Reading"))
    upright = np.stack([to_pixels(picture, likeness.SKETCH_SIZE) for picture in pictures])
    return np.concatenate([upright, upright[:, ::-1], upright[:, :, ::-1], upright.swapaxes(1, 2)])


def with_copies(sketches: Pixels, size: int, seed: int) -> Pixels:
    """The damage is a shift in brightness, of any size up to the limit of what counts as a copy.

    Trees part such a pair far more often than one that noise has damaged as much.
    """
    random = np.random.default_rng(seed)
    chosen = sketches[random.permutation(len(sketches))[:size]]
    copied, replaced = random.permutation(len(chosen))[: 2 * round(COPIED * size)].reshape(2, -1)
    contrast = np.sqrt(chosen[copied].var(axis=(1, 2)).mean(axis=1))
    shift = contrast * random.uniform(-likeness.NEAR_SHARE, likeness.NEAR_SHARE, len(copied))
    chosen[replaced] = (chosen[copied] + shift[:, None, None, None]).round().clip(0, 255)
    return chosen


def timed(search: Callable[[], Rows]) -> tuple[Rows, float]:
    started = time.process_time()
    return search(), time.process_time() - started


def compare(sketches: Pixels) -> dict[str, float]:
    found, seconds = timed(partial(likeness.originals, sketches))
    figures = {SECONDS: seconds}
    if len(sketches) <= MOST_EXACT:
        exact, longer = timed(partial(likeness.originals, sketches, exact=True))
        figures[GAIN] = longer / seconds
        copies = exact != np.arange(len(exact))
        figures["copies found"] = (found == found[exact])[copies].mean()
    if len(sketches) == SIZES[0]:
        vectors = sketches.reshape(len(sketches), -1).astype(np.float32) - 127.5
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        near, true = (likeness.neighbours(vectors, NEIGHBOURS, exact) for exact in (False, True))
        figures["neighbours found"] = (near[:, None] == true[..., None]).any(axis=2).mean()
    return figures


def median_and_range(values: Sequence[float]) -> str:
    return f"{np.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def main(data: Path, seeds: Annotated[list[int] | None, typer.Option("--seed")] = None) -> None:
    sketches, seeds = sketches_of(data), seeds or list(SEEDS)
    tries = {size: [compare(with_copies(sketches, size, s)) for s in seeds] for size in SIZES}
    for size in SIZES:
        for each, smallest in zip(tries[size], tries[SIZES[0]], strict=True):
            each[GROWTH] = each[SECONDS] / size / (smallest[SECONDS] / SIZES[0])

    def cell(name: str, size: int) -> str:
        values = [each[name] for each in tries[size] if name in each]
        return (spread if name.endswith("found") else median_and_range)(values) if values else ""

    names = (SECONDS, GROWTH, GAIN, "copies found", "neighbours found")
    rows = ((name, *(cell(name, size) for size in SIZES)) for name in names)
    show_table(("images", *(f"{size:,}" for size in SIZES)), rows)


if __name__ == "__main__":
    typer.run(main)
