"""Whether captions help on photographs, by a proxy: they choose gallery images through SigLIP.

Each domain in turn is the whole consortium, so that there is a style for captions to tell of.
"""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
import typer
from numpy.typing import NDArray
from torch.nn.functional import linear

from benchmarks.runs import SEEDS, spread
from fedfill.base.progress import track
from fedfill.data.dataset import Dataset
from fedfill.data.decoding import decode_entries
from fedfill.data.sources import list_entries
from fedfill.engine.loading import load
from fedfill.methods.frozen.client import sums_of
from fedfill.methods.frozen.discriminant import Discriminant
from fedfill.modalities.image.decoding import decode
from fedfill.modalities.registry import IMAGE
from fedfill.settings import resolve
from fedfill_cli.terminal import say, set_up

REAL, CHOSEN = 2, 15  # images of a class


def by_class(data: Dataset, merit: NDArray[np.floating], count: int) -> Dataset:
    order = np.argsort(-merit)
    tops = [order[data.labels[order] == label][:count] for label in np.unique(data.labels)]
    return data[np.concatenate(tops)]


def main(data: Path) -> None:
    """DATA is a folder with train.parquet, test.parquet and gallery.parquet, all with domains."""
    set_up()
    files = [f"data.{part}={data / part}.parquet" for part in ("train", "test")]
    run = load(resolve(["images", "frozen"], assignments=[*files, "clients.partition=natural"]))
    model, test, scorer = run.classifier, run.data.test, run.backends.scorer
    assert test is not None
    entries = list_entries(source := str(data / "gallery.parquet"), IMAGE)
    gallery = decode_entries(source, entries, run.data.classes, model.blueprint.medium, False)
    seen = scorer.images([decode(entry.content) for entry in gallery.entries])
    scores: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for domain, own in track(run.data.clients.items(), "Captioning", len(run.data.clients)):
        shown = by_class(own.train, np.random.default_rng(0).random(len(own.train)), 1)
        captions = run.backends.captioner.caption([decode(e.content) for e in shown.entries])
        nearness = seen @ scorer.texts(captions).mean(0)
        local = test[test.domains == domain]
        features, labels = model.features(local.pixels), torch.from_numpy(local.labels)
        for seed in SEEDS:
            random = np.random.default_rng(seed)
            real = sums_of(model, by_class(own.train, random.random(len(own.train)), REAL))
            merits = {"at random": random.random(len(gallery)), "by captions": nearness}
            drawn = {way: sums_of(model, by_class(gallery, m, CHOSEN)) for way, m in merits.items()}
            for way, sums in {"no gallery": None, **drawn}.items():
                answers = linear(features, **Discriminant.of(real, sums).head(1)).argmax(1)
                scores[way][seed].append(float((answers == labels).float().mean()))
    for way, by_seed in scores.items():
        say(f"{way}: {spread([fmean(each) for each in by_seed.values()])}")


if __name__ == "__main__":
    typer.run(main)
