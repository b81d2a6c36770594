"""Several labels on collages of real photographs: the federation beside central training."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from numpy.typing import NDArray
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score

from benchmarks.runs import HOME, bench, train
from fedfill.data.entry import Entry, bytes_of
from fedfill.data.labels import Labels
from fedfill.data.parquet import write_parquet
from fedfill.data.sources import list_entries
from fedfill.engine.loading import load
from fedfill.engine.models import load_model
from fedfill.modalities.registry import IMAGE
from fedfill.settings import resolve
from fedfill.training.tally import Tally
from fedfill_cli.terminal import say

SIDE = 96  # pixels, of a photograph
CLUTTER = ("mug", "projector")  # they are no label, so that some collages have none
RESAMPLES = 400

Scores = NDArray[np.float64]


def collages(photographs: Sequence[Entry], random: np.random.Generator) -> Iterator[Entry]:
    """Each has one to three of one site's photographs in four places. None is used twice."""
    for site in sorted({each.domain for each in photographs}):
        own = [each for each in photographs if each.domain == site]
        left = [own[row] for row in random.permutation(len(own))]
        while left:
            chosen, left = left[: (count := random.integers(1, 4))], left[count:]
            sheet = Image.new("RGB", (2 * SIDE, 2 * SIDE), "gray")
            for each, place in zip(chosen, random.permutation(4).tolist(), strict=False):
                picture = Image.open(io.BytesIO(bytes_of(each.content))).resize((SIDE, SIDE))
                sheet.paste(picture, (SIDE * (place % 2), SIDE * (place // 2)))
            sheet.save(file := io.BytesIO(), "PNG")
            labels = {each.label for each in chosen}.difference(CLUTTER)
            yield Entry(f"{site}-{len(left)}.png", file.getvalue(), "", site).with_labels(labels)


def central(features: Scores, labels: Labels, tested: Scores) -> Scores:
    """A logistic regression for each label, whose penalty five folds choose."""
    model = LogisticRegressionCV(
        Cs=np.geomspace(1e-3, 10, 9),
        scoring="neg_log_loss",
        max_iter=500,
        l1_ratios=(0,),
        use_legacy_attributes=False,
    )
    return np.column_stack([model.fit(features, y).predict_proba(tested)[:, 1] for y in labels.T])


def figures(scores: Scores, thresholds: Scores, truth: Labels) -> str:
    tally = Tally.of((scores > thresholds).astype(np.int64), truth, truth.shape[1])
    return (
        f"mean AUROC {roc_auc_score(truth, scores):.2%}, balanced {tally.balanced_accuracy:.1%},"
        f" wholly right {tally.accuracy:.1%}, Brier {np.square(scores - truth).mean():.4f}"
    )


def lead(own: Scores, other: Scores, truth: Labels) -> str:
    """In points of mean AUROC, with a 95% interval from drawing the test images anew."""
    draws = np.random.default_rng(0).integers(len(truth), size=(RESAMPLES, len(truth)))
    gaps = [roc_auc_score(truth[r], own[r]) - roc_auc_score(truth[r], other[r]) for r in draws]
    return "{:+.2f} to {:+.2f}".format(*100 * np.quantile(gaps, [0.025, 0.975]))


def main(
    data: Annotated[
        Path, typer.Argument(help="Office-Caltech, as train.parquet and test.parquet.")
    ],
    recipes: Annotated[list[str] | None, typer.Option("--recipe")] = None,
    seed: int = 0,
    out: Path = HOME / "several-labels",
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    random, told = np.random.default_rng(seed), ["data.multi_label=true", f"seed={seed}"]
    told += ["clients.partition=natural", "clients.per_round=4"]
    for side in ("train", "test"):
        made = collages(list_entries(str(data / f"{side}.parquet"), IMAGE), random)
        write_parquet(list(made), path := out / f"{side}-{seed}.parquet", IMAGE)
        told.append(f"data.{side}={path}")
    run = load(resolve(["images", "frozen"], assignments=told))
    with bench():
        parts, test = [own.train for own in run.data.clients.values()], run.data.test
        assert test
        features = torch.cat([run.classifier.features(each.pixels) for each in parts]).numpy()
        labels = np.concatenate([each.labels for each in parts])
        pooled = central(features, labels, run.classifier.features(test.pixels).numpy())
        say(f"{len(labels):,} to train on and {len(test):,} to test, {labels.mean():.0%} positive")
        say(f"central: {figures(pooled, labels.mean(0), test.labels)}")
        for name in recipes or ("frozen", "frozen+secure", "best"):
            train(folder := out / f"{name}-{seed}", ["images", *name.split("+")], told)
            model = load_model(folder, torch.device("cpu"))
            scores = model.objective.probabilities(model.logits(test.pixels).double()).numpy()
            say(f"{name}: {figures(scores, np.array(model.thresholds()), test.labels)}")
            say(f"  against central: {lead(scores, pooled, test.labels)} points of AUROC")


if __name__ == "__main__":
    typer.run(main)
