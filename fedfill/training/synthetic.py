"""Batches of synthetic images, and their loss."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from fedfill.data.pixel_view import Pixels
from fedfill.settings.learning import Augmentation
from fedfill.training.batches import Batch
from fedfill.training.classifier import Classifier
from fedfill.training.loop import Optimiser, fit

LABEL_SMOOTHING = 0.1  # a generator does not always draw the class that it was asked for


@dataclass(frozen=True)
class BalancedSampler:
    """Draws augmented batches in which every class is as likely, however many it has."""

    pixels: Pixels
    labels: NDArray[np.int64]
    augmentation: Augmentation
    seed: int

    def batches(self, classifier: Classifier, size: int) -> Iterator[Batch]:
        random = np.random.default_rng(self.seed)
        augment = classifier.blueprint.medium.augmenter(self.augmentation, random)
        counts = np.bincount(self.labels)
        odds = 1 / counts[self.labels] / np.count_nonzero(counts)
        while True:
            rows = random.choice(len(odds), size, p=odds)
            targets = torch.from_numpy(self.labels[rows]).to(classifier.device)
            yield augment(classifier.images(self.pixels[rows])), targets


def synthetic_loss(
    classifier: Classifier, outputs: torch.Tensor, targets: torch.Tensor
) -> torch.Tensor:
    return classifier.objective.loss(outputs, targets, LABEL_SMOOTHING)


def fit_synthetic(classifier: Classifier, optimiser: Optimiser, batches: Iterable[Batch]) -> None:
    fit(optimiser, batches, lambda b: synthetic_loss(classifier, classifier.apply(b[0]), b[1]))
