"""What calibration gives on test data, and how well a model declines to answer."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

from benchmarks.runs import HOME, SEEDS, bench, spread, train
from fedfill.apps.inference.declining import Declining
from fedfill.data.parquet import write_parquet
from fedfill.data.sources import list_entries
from fedfill.engine.loading import load
from fedfill.engine.models import load_model
from fedfill.modalities.registry import IMAGE
from fedfill.runs.run_folder import RunFolder
from fedfill.training.census import Census
from fedfill.training.classifier import Classifier
from fedfill.training.evidence import Findings

SITES = ("clients.partition=natural",)
SMALL = ("model.name=small-cnn", "model.image_size=32", "rounds=15", "training.epochs=2")
CASES = {
    "frozen": ("frozen", ()),
    "private": ("frozen secure private", ()),
    "fedavg": ("fedavg", SMALL),
    "tuned": ("tuned", SMALL),
}
UNSURE, NONE_OF_THESE, STRANGE_CLASSES = 10, (5, 10), 3

app = typer.Typer(add_completion=False)


def _trained(name: str, case: str, data: Path, seed: int) -> Classifier:
    presets, changes = CASES[case]
    sources = [f"data.{part}={data}/{part}.parquet" for part in ("train", "test")]
    out = HOME / "calibration" / name
    train(out, ["images", *presets.split()], [*sources, *SITES, *changes, f"seed={seed}"])
    return replace(load_model(out, torch.device("cpu")), caches=True)


def _declined(model: Classifier, logits: torch.Tensor, kind: str, percent: int) -> np.ndarray:
    assert model.calibration
    (cut,) = (each for each in model.calibration.cuts if each.percent == percent)
    reasons = Declining(**{kind: cut}).reasons(model.objective, logits)
    return np.array([bool(each) for each in reasons])


@app.command()
def scores(data: Path, cases: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """The calibration error before and after, and what saying "unsure" leaves."""
    with bench():
        for case in cases or CASES:
            found: dict[str, list[float]] = {}
            for seed in SEEDS[: 1 if case == "frozen" else None]:  # it draws nothing
                model = _trained(name := f"{case}-{seed}", case, data, seed)
                test = load(RunFolder(HOME / "calibration" / name).settings()).data.test
                assert test is not None
                logits = model.logits(test.pixels)
                right = logits.argmax(1).numpy() == test.labels
                own = {"accuracy": right.mean()}
                for when, outputs in (("before", logits * model.temperature), ("after", logits)):
                    census = Census.of(model.objective, outputs, test.labels)
                    own[when] = Findings.of(census, model.blueprint.classes).calibration_error.value
                if model.calibration and model.calibration.cuts:
                    unsure = _declined(model, logits, "unsure", UNSURE)
                    own |= {"unsure": unsure.mean(), "accuracy of the rest": right[~unsure].mean()}
                print(name, model.calibration and model.calibration.model_dump(exclude={"cuts"}))
                for key, value in own.items():
                    found.setdefault(key, []).append(value)
            print(case, *(f"{key} {spread(values)}" for key, values in found.items()), sep="\n  ")


@app.command()
def strangers(data: Path) -> None:
    """Each seed keeps some classes out of training. "unsure" is the yardstick."""
    parts = {part: list_entries(f"{data}/{part}.parquet", IMAGE) for part in ("train", "test")}
    classes = sorted({entry.label for entry in parts["train"]})
    found: dict[str, list[float]] = {}
    with bench():
        for seed in SEEDS:
            strange = np.random.default_rng(seed).choice(classes, STRANGE_CLASSES, replace=False)
            (home := HOME / "calibration" / f"known-{seed}").mkdir(parents=True, exist_ok=True)
            for part, entries in parts.items():
                known = [entry for entry in entries if entry.label not in strange]
                write_parquet(known, home / f"{part}.parquet", IMAGE)
            model = _trained(f"strangers-{seed}", "frozen", home, seed)
            pixels = [model.blueprint.medium.read(entry.content)[0] for entry in parts["test"]]
            logits = model.logits(np.stack(pixels))
            is_strange = np.isin([entry.label for entry in parts["test"]], strange)
            print(f"Seed {seed} has {is_strange.sum()} strangers:", *strange)
            for kind in ("none_of_these", "unsure"):
                for percent in NONE_OF_THESE:
                    declined = _declined(model, logits, kind, percent)
                    for who, rows in (("known", ~is_strange), ("strangers", is_strange)):
                        key = f"{kind} at {percent}%, {who}"
                        found.setdefault(key, []).append(declined[rows].mean())
    print(*(f"{key}: {spread(values)}" for key, values in found.items()), sep="\n")


if __name__ == "__main__":
    app()
