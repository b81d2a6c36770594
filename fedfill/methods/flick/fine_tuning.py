"""The server's few steps on the pool, which undo the bias of a skewed cohort."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedfill.data.pixel_view import Pixels
from fedfill.methods.flick.settings import FlickSettings
from fedfill.training.batches import seeded_dropout, set_training_mode
from fedfill.training.classifier import Classifier
from fedfill.training.loop import fit

MOST_VALUES = 128 * 224 * 224 * 3  # in a batch; a ResNet-18 takes about 3 GB for so many


def balanced_rows(
    labels: NDArray[np.int64], classes: int, random: np.random.Generator
) -> NDArray[np.int64]:
    """Equally many of every class, and so none at all while one is missing."""
    by_class = [np.flatnonzero(labels == label) for label in range(classes)]
    each = min(map(len, by_class))
    return np.concatenate([random.permutation(rows)[:each] for rows in by_class])


def fine_tune(
    classifier: Classifier,
    pixels: Pixels,
    labels: NDArray[np.int64],
    settings: FlickSettings,
    seed: int,
) -> None:
    """Full-batch Adam on the head, then on everything.

    BatchNorm must see all that a step learns from at once. So where memory cannot hold the whole
    draw, each step takes another balanced part of it.
    """
    random, most = np.random.default_rng(seed), max(2, MOST_VALUES // pixels[0].size)

    def batch() -> NDArray[np.int64]:
        """The draw is sorted by class, and its classes take turns."""
        turns = np.concatenate([random.permutation(n) for n in np.bincount(labels)])
        return np.lexsort((random.random(len(labels)), turns))[:most]

    def loss(rows: NDArray[np.int64]) -> torch.Tensor:
        targets = torch.from_numpy(labels[rows]).to(classifier.device)
        return classifier.objective.loss(classifier.forward(pixels[rows]), targets)

    def descend(parameters: Iterable[nn.Parameter], rate: float) -> None:
        classifier.network.requires_grad_(False)
        optimiser = torch.optim.Adam([weight.requires_grad_() for weight in parameters], rate)
        fit(optimiser, (batch() for _ in range(settings.fine_tune_steps)), loss)

    set_training_mode(classifier.network, len(labels))
    with seeded_dropout(classifier, seed):
        descend(classifier.head(), settings.head_learning_rate)
        descend(classifier.network.parameters(), settings.full_learning_rate)
