"""How well an audit finds wrong labels.

A demo run's images become a gallery in which 5% get another label. A second run trains on that
gallery, so the global model that takes part in the audit has learnt from the wrong labels too.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.runs import HOME, SEEDS, bench, spread, train
from fedfill.apps.inspection.catalog import Catalog
from fedfill.apps.pool import Pool
from fedfill.data.entry import Entry
from fedfill.data.parquet import write_parquet
from fedfill.modalities.registry import IMAGE
from fedfill_cli.terminal import say, show_table

WRONG_SHARE = 0.05
FLAGS = ("wrong_label", "clip_disagrees", "model_disagrees")


def plant(source: Path, gallery: Path, seed: int) -> dict[bytes, str]:
    """Write the gallery, and return what each picture was drawn as."""
    catalog, random = Catalog.of(source), np.random.default_rng(seed)
    samples = catalog.samples(catalog.images(everything=True))
    entries = [Entry(sample.id, sample.content, sample.label) for sample in samples]
    for row in random.choice(len(entries), round(WRONG_SHARE * len(entries)), replace=False):
        others = [name for name in catalog.record.classes.names if name != entries[row].label]
        entries[row] = replace(entries[row], label=str(random.choice(others)))
    write_parquet(entries, gallery, IMAGE)
    return {sample.content: sample.label for sample in samples}


def main() -> None:
    scores: dict[str, list[tuple[float, float]]] = {flag: [] for flag in FLAGS}
    with bench():
        for seed in SEEDS:
            source, run = HOME / f"demo/flick-{seed}", HOME / f"planted-{seed}"
            train(source, ["demo"], [f"seed={seed}"])
            truth = plant(source, gallery := run.with_suffix(".parquet"), seed)
            planted = [f"generator.gallery={gallery}", "prompts.writer=template"]
            train(run, ["demo"], [f"seed={seed}", *planted])
            images = Pool(run).audit().images
            wrong = np.array([truth[s.content] != s.label for s in Catalog.of(run).samples(images)])
            say(f"Seed {seed}: {wrong.sum()} of {len(wrong)} labels are wrong.")
            for flag in FLAGS:
                flagged = images[flag].to_numpy()
                scores[flag].append((wrong[flagged].mean(), flagged[wrong].mean()))
    rows = ((flag, *map(spread, zip(*found, strict=True))) for flag, found in scores.items())
    show_table(("flag", "precision", "recall"), rows)


if __name__ == "__main__":
    main()
