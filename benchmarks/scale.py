"""Whether a round costs the same among ten times the clients, and after 500 rounds."""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from benchmarks.speed.runners import run_fedfill
from fedfill.data.entry import Entry
from fedfill.data.parquet import write_parquet
from fedfill.modalities.image.decoding import to_png
from fedfill.modalities.registry import IMAGE
from fedfill.settings import dump_yaml, resolve

SIDE, IMAGES_EACH, TEST_IMAGES = 32, 5, 1000
COMMON = ("clients.partition=iid", "clients.per_round=100", "training.epochs=1", "subflows=false")


def write_noise(file: Path, count: int, seed: int) -> Path:
    random = np.random.default_rng(seed)
    pictures = (Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)) for _ in range(count))
    write_parquet(
        (Entry("", to_png(each), str(n % 10)) for n, each in enumerate(pictures)), file, IMAGE
    )
    return file


def rounds_of(clients: int, rounds: int) -> tuple[list[float], list[float]]:
    """Each round's seconds, with its history, and its memory in MiB without the pixels."""
    with tempfile.TemporaryDirectory() as folder:
        home, count = Path(folder), clients * IMAGES_EACH
        given = [
            *COMMON,
            f"clients.count={clients}",
            f"rounds={rounds}",
            "data.validation_fraction=0",
        ]
        given += [f"data.train={write_noise(home / 'train.parquet', count, 0)}"]
        given += [f"data.test={write_noise(home / 'test.parquet', TEST_IMAGES, 1)}"]
        settings = resolve(["cifar10", "fedavg"], None, given).model_dump(mode="json")
        (home / "params.yaml").write_text(dump_yaml(settings))
        seconds = np.diff(run_fedfill(home / "params.yaml", home).ends).tolist()
        manifests = sorted(home.glob("run/rounds/*/manifest.json"))
        peaks = [json.loads(each.read_text())["peak_memory"] for each in manifests]
    return seconds, [(peak - count * SIDE * SIDE * 3) / 2**20 for peak in peaks[1:]]


def compare(title: str, *parts: tuple[list[float], list[float]]) -> None:
    (seconds, memory), (more_seconds, more_memory) = ((np.mean(s), median(m)) for s, m in parts)
    print(
        f"{title}: {seconds:.3f} and {more_seconds:.3f} s a round ({more_seconds / seconds:.2f}),"
        f" {memory:,.0f} and {more_memory:,.0f} MiB ({more_memory / memory:.2f})",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    rounds = parser.parse_args().rounds
    seconds, memory = rounds_of(1000, rounds)
    early, late = slice(rounds // 5), slice(-rounds // 5, None)
    first = seconds[early], memory[early]
    compare("The first and the last fifth", first, (seconds[late], memory[late]))
    compare("1,000 and 10,000 clients", first, rounds_of(10_000, rounds // 5 + 1))


if __name__ == "__main__":
    main()
