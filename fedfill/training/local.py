"""A client's training."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from fedfill.data.images import Pixels
from fedfill.settings.schema import TrainingSettings, TuningSettings
from fedfill.training.batches import seeded_dropout, set_training_mode, shuffled_batches
from fedfill.training.classifier import Classifier


def train_locally(
    classifier: Classifier,
    pixels: Pixels,
    labels: NDArray[np.int64],
    training: TrainingSettings,
    tuning: TuningSettings,
    seed: int,
) -> None:
    """Train `classifier` in place with SGD."""
    optimiser = torch.optim.SGD(
        classifier.network.parameters(),
        lr=training.learning_rate,
        momentum=training.momentum,
        weight_decay=training.weight_decay,
    )
    offsets = logit_offsets(labels, len(classifier.blueprint.classes), tuning).to(classifier.device)
    random = np.random.default_rng(seed)
    with seeded_dropout(classifier, seed):
        for _ in range(training.epochs):
            for rows in shuffled_batches(len(labels), training.batch_size, random):
                set_training_mode(classifier.network, len(rows))
                targets = torch.from_numpy(labels[rows]).to(classifier.device)
                optimiser.zero_grad()
                logits = classifier.forward(pixels[rows]) + offsets
                functional.cross_entropy(logits, targets).backward()
                optimiser.step()


def logit_offsets(labels: NDArray[np.int64], classes: int, tuning: TuningSettings) -> torch.Tensor:
    """The client's log class prior (Menon et al., 2021).

    With it added to the logits, the loss hardly pushes down classes that the client lacks.
    """
    if not tuning.enabled:
        return torch.zeros(classes)
    counts = torch.from_numpy(np.bincount(labels, minlength=classes)) + tuning.prior_smoothing
    return tuning.logit_adjustment * (counts / counts.sum()).log()
