"""Several tiny clients trained in step, with their weights side by side in one set of tensors.

On a few images a step is mostly overhead, which the clients now share. Each gets the batches and
the result of `train_locally`, within rounding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedfill.base.seeds import derive_seed
from fedfill.data.pixel_view import AnyPixels, Rows
from fedfill.settings.learning import TrainingSettings, TuningSettings
from fedfill.training import by_hand
from fedfill.training.batches import shuffled_batches
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.descent import Descent
from fedfill.training.local import logit_offsets, norm_is_frozen
from fedfill.training.loop import LossMeter, fit


@dataclass(frozen=True)
class Share:
    """One client's images. All in a stack have equally many."""

    pixels: AnyPixels
    labels: NDArray[np.int64]
    seed: int


def train_stacked(
    classifier: Classifier,
    start: Weights,
    shares: Sequence[Share],
    training: TrainingSettings,
    tuning: TuningSettings,
    number: int,
    meter: LossMeter,
) -> list[Weights]:
    """The meter gets a loss for each client."""
    device, blueprint, size = classifier.device, classifier.blueprint, len(shares[0].labels)
    stack = {name: _stacked([each.to(device)] * len(shares)) for name, each in start.items()}
    models, names = _by_client(stack), classifier.parameter_names()
    parameters = ((name, stack[name].detach().requires_grad_()) for name in names)
    descent = Descent(parameters, training.model_copy(update={"clip_norm": None}), number, {})
    offsets = torch.stack([logit_offsets(classifier, e.labels, tuning) for e in shares]).to(device)
    orders = [np.random.default_rng(each.seed) for each in shares]
    changes = (np.random.default_rng(derive_seed(each.seed, "augment")) for each in shares)
    augmenters = [blueprint.medium.augmenter(training.augmentation, random) for random in changes]
    batch_statistics = min(size, training.batch_size) > 1 and not norm_is_frozen(training, number)

    def step(batches: Sequence[Rows]) -> None:
        chosen, count = list(zip(shares, batches, strict=True)), len(batches[0])
        plain = classifier.images(np.concatenate([each.pixels[rows] for each, rows in chosen]))
        labels = np.concatenate([each.labels[rows] for each, rows in chosen])
        passes = [
            by_hand.convolve(model, blueprint.normalise(augment(images)), batch_statistics)
            for model, augment, images in zip(models, augmenters, plain.split(count), strict=True)
        ]
        features = _stacked([each for each, _ in passes])
        of_logits = partial(loss, torch.from_numpy(labels).to(device))
        slopes, gradients = by_hand.through_the_head(stack, features.flatten(2), of_logits)
        slopes = features.copy_(slopes.view_as(features))
        found = [back(slope) for (_, back), slope in zip(passes, slopes, strict=True)]
        gradients |= {name: _stacked([each[name] for each in found]) for name in found[0]}
        by_hand.count_step(stack, batch_statistics)
        descent.take(_clipped(gradients, training.clip_norm))

    def loss(targets: Tensor, logits: Tensor) -> Tensor:
        adjusted, smoothing = (logits + offsets[:, None]).flatten(0, 1), training.label_smoothing
        losses = classifier.objective.loss(adjusted, targets, smoothing, "none")
        meter.add(means := losses.view(len(shares), -1).mean(1), logits.shape[1])
        return means.sum()

    for _ in range(training.epochs):
        epochs = (shuffled_batches(size, training.batch_size, random) for random in orders)
        fit(descent, zip(*epochs, strict=True), step)
    return _by_client({name: each.cpu().contiguous() for name, each in stack.items()})


def _stacked(tensors: Sequence[Tensor]) -> Tensor:
    """Each client's kernels or images keep their channels last."""
    if tensors[0].ndim < 4:
        return torch.stack([*tensors])
    whole = torch.cat([*tensors]).contiguous(memory_format=torch.channels_last)
    return whole.unflatten(0, (len(tensors), -1))


def _by_client(stack: Weights) -> list[Weights]:
    rows = zip(*(each.unbind() for each in stack.values()), strict=True)
    return [dict(zip(stack, own, strict=True)) for own in rows]


def _clipped(gradients: Weights, most: float | None) -> Weights:
    """Each client's by its own length."""
    if most:
        norms = torch.cat([each.flatten(1) for each in gradients.values()], 1).norm(dim=1)
        factors = (most / (norms + 1e-6)).clamp(max=1)
        for each in gradients.values():
            each.movedim(0, -1).mul_(factors)
    return gradients
