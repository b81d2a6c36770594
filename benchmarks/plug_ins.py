"""How the time and memory of choosing a plug-in grow with the store."""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median

import torch

from fedfill.data.classes import ClassMap
from fedfill.engine.memory_watch import MemoryWatch
from fedfill.methods.hpfl.markers import Marker
from fedfill.methods.hpfl.plug_in import PlugIn
from fedfill.methods.hpfl.settings import HpflSettings
from fedfill.methods.hpfl.store import PlugInStore
from fedfill.settings import resolve
from fedfill.storage.store import Store
from fedfill.training.blueprints import blueprint_of
from fedfill.training.classifier import Classifier

SETTINGS = resolve(["cifar10", "hpfl"])
OWN = SETTINGS.section(HpflSettings)
COUNTS = (100, 1000)
BATCH, FEATURES, REPEATS = 200, 1024, 3


def opened(folder: str) -> PlugInStore:
    blueprint = blueprint_of(SETTINGS, ClassMap(names=tuple("0123456789")))
    backbone = Classifier.initial(blueprint, SETTINGS, torch.device("cpu"))
    return PlugInStore(Store(folder), backbone)


def fill(folder: str, count: int) -> None:
    store, rows = opened(folder), OWN.marker_rows
    for number in range(count):
        store.put(
            f"{number:04}", PlugIn.of(store.head(None), Marker(torch.rand(rows, FEATURES)), rows)
        )
    store.publish(OWN)


def measure(folder: str) -> list[tuple[float, float]]:
    """CPU seconds and the process's peak in MB, for each repeat."""
    store, watch, found = opened(folder), MemoryWatch(), []
    with watch.watching():
        for _ in range(REPEATS):
            started = time.process_time()
            store.choose(torch.rand(BATCH, FEATURES))
            found.append((time.process_time() - started, (watch.take()[0] or 0) / 1e6))
    return found


def main() -> None:
    torch.manual_seed(0)
    medians = []
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as folder:
            fill(folder, count)
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                seconds, peaks = zip(*fresh.submit(measure, folder).result(), strict=True)
        medians.append((median(seconds), max(peaks)))
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"{count} plug-ins: {median(seconds):.2f} s ({spread}), {max(peaks):.0f} MB")
    time_ratio, memory_ratio = (large / small for small, large in zip(*medians, strict=True))
    print(f"Ratios: time {time_ratio:.1f}, memory {memory_ratio:.2f}")


if __name__ == "__main__":
    main()
