"""Time and private memory of a run on 200,000 image files, against one on 20,000."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

SIDE, CLASSES = 32, 10
# Every image is read, and trained on once.
WORK = ("rounds=1", "clients.partition=iid", "clients.per_round=20", "training.epochs=1")


def write_images(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    for label in range(CLASSES):
        (folder / str(label)).mkdir(parents=True)
    for number in range(count):
        pixels = random.integers(0, 256, (SIDE, SIDE, 3), np.uint8)
        Image.fromarray(pixels).save(folder / str(number % CLASSES) / f"{number}.bmp")


def measure(home: Path) -> tuple[float, int]:
    """Seconds, and the most bytes that were not mapped from a file."""
    settings = [*WORK, f"data.train={home / 'images'}", "data.test=null", "training.batch_size=64"]
    command = [sys.executable, "-m", "fedfill_cli", "run", "--preset", "cifar10", "--preset"]
    command += ["fedavg", "--out", str(home / "run"), *(f"--set={each}" for each in settings)]
    environment = os.environ | {"FEDFILL_CACHE": str(home / "cache")}
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, (memory := process.memory_info()).rss - memory.shared)
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit("The run failed.")
    return time.perf_counter() - started, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=20_000, help="in the smaller run")
    figures = []
    for count in (smaller := parser.parse_args().images, 10 * smaller):
        with tempfile.TemporaryDirectory() as home:
            write_images(Path(home) / "images", count)
            figures.append(found := measure(Path(home)))
        print(f"{count:,} images: {found[0]:.0f} s, {found[1] / 2**20:,.0f} MiB", flush=True)
    print("Ratios: {:.1f} in time, {:.2f} in memory".format(*np.divide(figures[1], figures[0])))


if __name__ == "__main__":
    main()
