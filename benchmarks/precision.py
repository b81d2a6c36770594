"""What lower precision saves in embedding and in captioning, and what it changes."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
import typer
from torch.nn.functional import linear

from benchmarks.runs import SEEDS, spread
from fedfill.base.allocator import keep_freed_memory
from fedfill.data.classes import ClassMap
from fedfill.data.decoding import decode_entries
from fedfill.data.entry import Entry
from fedfill.data.sources import list_entries
from fedfill.methods.frozen.discriminant import Discriminant
from fedfill.methods.frozen.sums import Sums
from fedfill.modalities.image.decoding import glance
from fedfill.modalities.registry import IMAGE
from fedfill.settings import Settings, resolve
from fedfill.synthesis.captioner import TransformersCaptioner
from fedfill.training.blueprints import blueprint_of
from fedfill.training.classifier import Classifier
from fedfill_cli.terminal import say, set_up

CPU, PRECISIONS, FOLDS = torch.device("cpu"), ("float32", "bfloat16"), 5

Result = TypeVar("Result")
app = typer.Typer(help=__doc__, callback=set_up)


def settings_in(precision: str) -> Settings:
    return resolve(["images", "frozen"], assignments=[f"speed.precision={precision}"])


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def cross_validated(features: torch.Tensor, labels: torch.Tensor, seed: int) -> float:
    folds = torch.from_numpy(np.random.default_rng(seed).permutation(len(labels)) % FOLDS)
    classes, right = int(labels.max()) + 1, 0
    for held in (folds == fold for fold in range(FOLDS)):
        head = Discriminant.of(Sums.of(features[~held], labels[~held], classes)).head(1)
        right += int((linear(features[held], **head).argmax(1) == labels[held]).sum())
    return right / len(labels)


@app.command()
def embedding(sources: list[Path]) -> None:
    """The accuracy of `frozen`'s head by cross-validation, with no choice made from it."""
    for source in map(str, sources):
        entries = list_entries(source, IMAGE)
        classes = ClassMap(names=tuple(sorted({each.label for each in entries})))
        for precision in PRECISIONS:
            blueprint = blueprint_of(settings := settings_in(precision), classes)
            model = replace(Classifier.initial(blueprint, settings, CPU), caches=False)
            data = decode_entries(source, entries, classes, blueprint.medium, False)
            features, seconds = timed(partial(model.features, data.pixels))
            scores = [cross_validated(features, torch.tensor(data.labels), seed) for seed in SEEDS]
            say(f"{source}, {precision}: {1000 * seconds / len(data):.0f} CPU ms; {spread(scores)}")


@app.command()
def captioning(source: Path) -> None:
    """BLIP on one image of each class in each domain."""
    shown = list({(e.domain, e.label): e for e in list_entries(str(source), IMAGE)}.values())
    exact, quick = (_captions(shown, precision) for precision in PRECISIONS)
    for one, other in zip(exact, quick, strict=True):
        say(one if one == other else f"{one}  |  {other}")
    say(f"{sum(map(str.__eq__, exact, quick))} of {len(shown)} are the same.")


def _captions(shown: Sequence[Entry], precision: str) -> list[str]:
    settings = settings_in(precision)
    captioner = TransformersCaptioner(settings.captioner, CPU, settings.speed)
    captions, seconds = timed(partial(captioner.caption, [glance(e.content) for e in shown]))
    named = sum(each.label in text for each, text in zip(shown, captions, strict=True))
    say(f"{precision}: {seconds / len(shown):.1f} CPU s a caption, and {named} name their class")
    return captions


if __name__ == "__main__":
    keep_freed_memory()
    app()
