"""Several tiny clients trained as one small CNN, each in its own group of channels.

On a few images a step is mostly overhead, which the clients now share. Each gets the batches and
the result of `train_locally`, within rounding.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from fedfill.base.seeds import derive_seed
from fedfill.data.pixel_view import AnyPixels, Rows
from fedfill.modalities.image.network import SMALL_CNN_WIDTHS
from fedfill.settings.learning import TrainingSettings, TuningSettings
from fedfill.training.batches import shuffled_batches
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.descent import learning_rate, weight_decay
from fedfill.training.local import logit_offsets, norm_is_frozen
from fedfill.training.loop import LossMeter, fit
from fedfill.training.networks import norm_groups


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
    device = classifier.device
    stack = {name: torch.stack([each.to(device)] * len(shares)) for name, each in start.items()}
    parameters = {name: stack[name].requires_grad_() for name in classifier.parameter_names()}
    optimiser = torch.optim.SGD(
        parameters.values(),
        learning_rate(training, number),
        training.momentum,
        weight_decay=weight_decay(training, number),
        fused=True,
    )
    offsets = torch.stack([logit_offsets(classifier, e.labels, tuning) for e in shares]).to(device)
    orders = [np.random.default_rng(each.seed) for each in shares]
    changes = (np.random.default_rng(derive_seed(each.seed, "augment")) for each in shares)
    augmenters = [
        classifier.blueprint.medium.augmenter(training.augmentation, random) for random in changes
    ]
    size = len(shares[0].labels)

    def loss(batches: Sequence[Rows]) -> torch.Tensor:
        steps, count = list(zip(shares, augmenters, batches, strict=True)), len(batches[0])
        images = [augment(classifier.images(e.pixels, rows)) for e, augment, rows in steps]
        targets = torch.from_numpy(np.concatenate([e.labels[rows] for e, _, rows in steps]))
        logits = _logits(
            stack,
            classifier.blueprint.normalise(torch.cat(images, 1)),
            batch_statistics=count > 1 and not norm_is_frozen(training, number),
        )
        adjusted, smoothing = (logits + offsets[:, None]).flatten(0, 1), training.label_smoothing
        losses = classifier.objective.loss(adjusted, targets.to(device), smoothing, "none")
        meter.add(means := losses.view(len(shares), count).sum(1) / count, count)
        return means.sum()

    optimiser.register_step_pre_hook(lambda *_: _amend_gradients(parameters, start, training))
    for _ in range(training.epochs):
        epochs = (shuffled_batches(size, training.batch_size, random) for random in orders)
        fit(optimiser, zip(*epochs, strict=True), loss)
    by_client = zip(*(each.detach().cpu().unbind() for each in stack.values()), strict=True)
    return [dict(zip(stack, own, strict=True)) for own in by_client]


def _logits(stack: Weights, images: torch.Tensor, batch_statistics: bool) -> torch.Tensor:
    """From images whose channels are all the clients' side by side: (clients, images, classes)."""
    clients, values = len(stack["head.bias"]), images
    for index, width in enumerate(SMALL_CNN_WIDTHS[1:]):
        layer = {
            name.removeprefix("features."): tensor.flatten(0, min(1, tensor.ndim - 1))
            for name, tensor in stack.items()
            if f"{index}." in name
        }
        kernel, bias = layer[f"conv{index}.weight"], layer[f"conv{index}.bias"]
        values = functional.conv2d(values, kernel, bias, stride=2, padding=1, groups=clients)
        affine = layer[f"norm{index}.weight"], layer[f"norm{index}.bias"]
        if f"norm{index}.running_mean" in layer:
            running = layer[f"norm{index}.running_mean"], layer[f"norm{index}.running_var"]
            values = functional.batch_norm(values, *running, *affine, training=batch_statistics)
            layer[f"norm{index}.num_batches_tracked"] += batch_statistics
        else:
            values = functional.group_norm(values, clients * norm_groups(width), *affine)
        values = values.relu_()
    features = values.reshape(len(images), clients, -1).transpose(0, 1)
    return torch.baddbmm(stack["head.bias"][:, None], features, stack["head.weight"].mT)


@torch.no_grad()
def _amend_gradients(parameters: Weights, start: Weights, training: TrainingSettings) -> None:
    gradients = {name: each.grad for name, each in parameters.items() if each.grad is not None}
    if training.clip_norm:
        norms = torch.cat([each.flatten(1) for each in gradients.values()], 1).norm(dim=1)
        factors = (training.clip_norm / (norms + 1e-6)).clamp(max=1)
        for each in gradients.values():
            each.movedim(0, -1).mul_(factors)
    for name, each in gradients.items() if training.proximal else ():
        each.add_(parameters[name] - start[name].to(each.device), alpha=training.proximal)
