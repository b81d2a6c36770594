"""`frozen` beside `best`, on photographs and speech, with much, little and no real data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks import useless_galleries
from benchmarks.runs import HOME, SEEDS, bench, spread, train
from fedfill.data.entry import Entry
from fedfill.data.parquet import write_parquet
from fedfill.data.sources import list_entries
from fedfill.modalities.registry import IMAGE
from fedfill_cli.terminal import say

RARE_CLASSES = 3
DIGITS = "demo:digits"
SCORES = ("accuracy", "validation_accuracy")
SITES = ("clients.partition=natural",)
FIVE_SITES = ("clients.partition=iid", "clients.count=5")


@dataclass(frozen=True)
class Case:
    data: str
    gallery: str | None = None
    settings: Sequence[str] = ()
    most: tuple[int | None, int | None] = (None, None)  # real images of a rare class, and another
    task: str = "images"


CASES = {
    "office-caltech": Case("office-caltech", settings=SITES),
    "pacs": Case("pacs", "gallery", ("clients.within_domains=true",)),
    "cifar10": Case("cifar10", "gallery"),
    "five": Case("cifar10", "gallery", FIVE_SITES, (5, 5)),
    "rare": Case("cifar10", "gallery", most=(2, None)),
    "absent": Case("cifar10", "gallery", most=(0, None)),
    "shuffled": Case("cifar10", "shuffled", FIVE_SITES, (5, 5)),
    "noise": Case("cifar10", "noise"),
    "speech": Case("fsdd", task="spoken-digits"),
    "digits": Case(DIGITS, settings=("model.image_size=56",)),
}


def thinned(entries: list[Entry], most: tuple[int | None, int | None], seed: int) -> list[Entry]:
    """The seed picks the rare classes, and the images that stay."""
    random, taken = np.random.default_rng(seed), Counter[str]()
    rare, kept = random.permutation(sorted({e.label for e in entries}))[:RARE_CLASSES], []
    for row in random.permutation(len(entries)):
        taken[label := entries[row].label] += 1
        if (limit := most[label not in rare]) is None or taken[label] <= limit:
            kept.append(entries[row])
    return kept


def assignments(case: Case, data: Path, seed: int) -> list[str]:
    folder, home = data.resolve() / case.data, HOME.resolve() / "backbones"
    source, chosen = folder / "train.parquet", [*case.settings, f"seed={seed}"]
    if case.data == DIGITS:
        return [f"data.train={DIGITS}", *chosen]
    if case.most != (None, None):
        entries = list_entries(str(source), IMAGE)
        names = ", ".join(f"{label}: null" for label in sorted({e.label for e in entries}))
        chosen.append(f"data.classes={{{names}}}")
        if not (source := home / f"{case.data}-{case.most[0]}-{seed}.parquet").exists():
            home.mkdir(parents=True, exist_ok=True)
            write_parquet(thinned(entries, case.most, seed), source, IMAGE)
    if case.gallery == "gallery":
        chosen.append(f"generator.gallery={folder}/gallery.parquet")
    elif case.gallery:
        if not (gallery := home / f"{case.gallery}.parquet").exists():
            useless_galleries.main(f"{folder}/gallery.parquet", home)
        chosen.append(f"generator.gallery={gallery}")
    return [f"data.train={source}", f"data.test={folder}/test.parquet", *chosen]


def main(
    data: Path,
    cases: Annotated[list[str] | None, typer.Option("--case")] = None,
    recipes: Annotated[list[str] | None, typer.Option("--recipe")] = None,
    seeds: Annotated[list[int] | None, typer.Option("--seed")] = None,
    changes: Annotated[list[str] | None, typer.Option("--set")] = None,
) -> None:
    with bench():
        for name in cases or CASES:
            for recipe in recipes or ("frozen", "best"):
                summaries = [
                    train(
                        HOME / "backbones" / "-".join([name, *recipe.split(), str(seed)]),
                        [CASES[name].task, *recipe.split()],
                        [*assignments(CASES[name], data, seed), *(changes or ())],
                    )
                    for seed in seeds or SEEDS
                ]
                say(f"{name}, {recipe}: {_described(summaries)}")


def _described(summaries: Sequence[dict[str, Any]]) -> str:
    findings = [each["synthetic"]["finding"] for each in summaries if each.get("synthetic")]
    drawn = [f"drew {summaries[0]['images_generated']:,}"] if findings else []
    tested, validated = ([each[key] for each in summaries] for key in SCORES)
    exact = [] if None in validated else [f"validation {spread(validated)}"]
    kept = f"kept round {', '.join(str(each['model_round']) for each in summaries)}"
    return "; ".join([spread(tested), *exact, kept, *drawn, *findings])


if __name__ == "__main__":
    typer.run(main)
