"""A model's answer for each file."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from fedfill.apps.inference.declining import NEVER, Declining, Reason
from fedfill.apps.inference.loaded import HeadUsed, LoadedModel
from fedfill.apps.inference.reading import account_for
from fedfill.base.errors import InputError, bullets
from fedfill.base.progress import track
from fedfill.data import lists, tables
from fedfill.data.entry import UnreadableError, text_of_labels
from fedfill.data.files import File, locate
from fedfill.data.folders import sifted, unignored_files
from fedfill.data.listing import USUAL, Listing
from fedfill.data.modality import UnknownRangeError
from fedfill.settings.data import DataSettings
from fedfill.storage.s3 import PREFIX
from fedfill.training.classifier import EVALUATION_BATCH, Classifier
from fedfill.training.tally import NotFiniteError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str | None  # None if the model declines to answer
    scores: dict[str, float]
    declined: Reason | None = None

    @property
    def probability(self) -> float:
        """Of the likeliest answer."""
        return self.scores[self.likeliest]

    @property
    def likeliest(self) -> str:
        return max(self.scores, key=self.scores.__getitem__)

    def row(self) -> dict[str, object]:
        """For a table. No class can take the name of another column."""
        probability = self.probability if self.label else None
        answer = {"label": self.label, "probability": probability, "declined": self.declined}
        return answer | {f"score: {name}": score for name, score in self.scores.items()}


@dataclass(frozen=True)
class LabelsPrediction(Prediction):
    """Of a model with several labels. `label` has them in one text, as a list may."""

    labels: tuple[str, ...] = ()  # those over their thresholds, even if it declines

    @property
    def likeliest(self) -> str:
        return text_of_labels(self.labels)

    @property
    def probability(self) -> float:
        """That all of the answer is right."""
        return math.prod(p if name in self.labels else 1 - p for name, p in self.scores.items())


def predict(
    model: LoadedModel,
    paths: Sequence[str],
    skip_unreadable: bool = False,
    rules: DataSettings = USUAL,
    insists: bool = False,
    declining: Declining = NEVER,
) -> tuple[list[Prediction], HeadUsed | None]:
    medium = model.classifier.blueprint.medium
    listings = [Listing(locate(str(path)), medium.kind, rules) for path in paths]
    files = [file for listing in listings for file in _files_at(listing)]
    account_for(listings, insists)
    if not files:
        raise InputError(f"There are no {medium.kind.noun}s in {', '.join(map(str, paths))}.")
    begun, read, unreadable = [], [], []
    for start in track(range(0, len(files), EVALUATION_BATCH), "Predicting"):
        pixels = []
        for file in files[start : start + EVALUATION_BATCH]:
            try:
                pixels.append(medium.read(file)[0])
                read.append(file.url)
            except UnreadableError as error:
                unreadable.append(f"{file.url}: {error}")
            except UnknownRangeError as error:
                raise UnknownRangeError.of(error.low, error.high, file.url) from None
        if pixels and (skip_unreadable or not unreadable):  # else it only looks for more
            begun.append(model.begin(np.stack(pixels)))
    problem = f"{len(unreadable)} of {len(files)} {medium.kind.noun}s cannot be read"
    if unreadable and not (skip_unreadable and read):
        advice = "Mend or remove them, or pass --skip-unreadable"
        raise InputError(f"{problem}. {advice}:{bullets(unreadable, most=1000)}")
    if unreadable:
        logger.warning("%s and are skipped:%s", problem, bullets(unreadable))
    logits, head = model.finish(torch.cat(begun))
    return answers(model.classifier, read, logits, declining), head


def answers(
    classifier: Classifier, names: Sequence[str], logits: torch.Tensor, declining: Declining
) -> list[Prediction]:
    blueprint, objective = classifier.blueprint, classifier.objective
    if spoilt := list(compress(names, ~logits.isfinite().all(1))):
        raise NotFiniteError(
            f"The model's outputs are not finite for {len(spoilt):,} of {len(names):,}"
            f" {blueprint.medium.kind.noun}s, so it gives no answer. Its training may have"
            " diverged:" + bullets(spoilt, most=10)
        )
    classes, reasons = blueprint.classes, declining.reasons(objective, logits)
    chances, said = objective.probabilities(logits.double()), objective.predict(logits)
    found: list[Prediction] = []
    for name, row, answer, reason in zip(names, chances.tolist(), said, reasons, strict=True):
        scores = dict(zip(classes, row, strict=True))
        if objective.exclusive:
            found.append(Prediction(name, None if reason else classes[answer], scores, reason))
        else:
            labels = tuple(compress(classes, answer))
            text = None if reason else text_of_labels(labels)
            found.append(LabelsPrediction(name, text, scores, reason, labels))
    return found


def _files_at(listing: Listing) -> list[File]:
    if file := File.at(place := listing.source):
        is_list = file.suffix in tables.CSV_SUFFIXES | tables.JSON_SUFFIXES
        return lists.listed_files(file, listing) if is_list else [file]
    if not place.startswith(PREFIX) and not Path(place).exists():
        return [File(place)]  # to be named with all the others that cannot be read
    files = unignored_files(listing, place)
    samples, _ = sifted(listing, files)
    return [files[path] for path in samples]
