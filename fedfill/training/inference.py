"""An exported model applied to users' files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedfill.data.classes import ClassMap
from fedfill.data.dataset import decode_entries
from fedfill.data.folders import image_files
from fedfill.data.images import UnreadableImageError, decode, to_pixels
from fedfill.data.sources import list_entries
from fedfill.errors import InputError, bullets
from fedfill.progress import track
from fedfill.training.classifier import EVALUATION_BATCH, Classifier
from fedfill.training.metrics import Evaluation, evaluate


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    scores: dict[str, float]


def evaluate_source(classifier: Classifier, source: str, skip_unreadable: bool) -> Evaluation:
    classes, size = ClassMap(names=classifier.blueprint.classes), classifier.blueprint.image_size
    data = decode_entries(source, list_entries(source), classes, size, skip_unreadable)
    return evaluate(classifier, data)


def predict_files(classifier: Classifier, paths: Sequence[Path]) -> list[Prediction]:
    files = [file for path in paths for file in (image_files(path) if path.is_dir() else [path])]
    if not files:
        raise InputError(f"There are no images in {', '.join(map(str, paths))}.")
    classes, size = classifier.blueprint.classes, classifier.blueprint.image_size
    predictions, unreadable = [], []
    for start in track(range(0, len(files), EVALUATION_BATCH), "Predicting"):
        batch, pixels = files[start : start + EVALUATION_BATCH], []
        for file in batch:
            try:
                pixels.append(to_pixels(decode(file), size))
            except UnreadableImageError as error:
                unreadable.append(f"{file}: {error}")
        if unreadable:
            continue  # the rest is only searched for more bad files
        probabilities = classifier.logits(np.stack(pixels)).double().softmax(1)
        for file, row in zip(batch, probabilities, strict=True):
            scores = dict(zip(classes, row.tolist(), strict=True))
            predictions.append(Prediction(str(file), classes[int(row.argmax())], scores))
    if unreadable:
        raise InputError(f"These images cannot be read:{bullets(unreadable)}")
    return predictions
