"""From the clients' weights to the next global model."""

import math
from collections.abc import Collection, Iterable

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector

from fedfill.settings.learning import ServerSettings
from fedfill.training.classifier import Weights

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8
WEIGHTING_POWERS = {"samples": 1, "root": 0.5, "equal": 0}  # of a client's sample count


def find_fault(update: Weights, expected: Weights) -> str | None:
    """Why an update cannot be averaged, if it cannot."""
    if odd := sorted(update.keys() ^ expected.keys()):
        return f"{odd[0]} is {'missing' if odd[0] in expected else 'not part of the model'}"
    for name, wanted in expected.items():
        got = update[name]
        if got.shape != wanted.shape:
            return f"{name} has shape {tuple(got.shape)}, not {tuple(wanted.shape)}"
        if got.dtype != wanted.dtype:
            return f"{name} is {got.dtype}, not {wanted.dtype}"
    # NumPy's calls cost less, and with a hundred tiny updates that is most of the time.
    for name in expected:
        values = update[name].numpy()
        if not np.isfinite(values).all():
            return f"{name} holds NaN or infinity"
        if name.endswith("running_var") and values.min() < 0:
            return f"{name} is negative"
    return None


def weighted_mean(updates: Iterable[tuple[Weights, float]]) -> Weights:
    """Average parameters and buffers as a running sum, holding one update at a time."""
    sums: Weights = {}
    total = 0.0
    for weights, count in updates:
        if not total:
            first = weights
            sums = {name: torch.zeros(t.shape, dtype=torch.float64) for name, t in first.items()}
        total += count
        if sums:
            torch._foreach_add_(list(sums.values()), [weights[name] for name in sums], alpha=count)
    return {name: _cast(summed.div_(total), first[name].dtype) for name, summed in sums.items()}


def server_step(
    current: Weights,
    mean: Weights,
    parameters: Collection[str],
    moments: Weights,
    settings: ServerSettings,
) -> tuple[Weights, Weights]:
    """Move `current` towards `mean` (Reddi et al., 2021); return it and the optimiser's state.

    Buffers take the mean directly: an optimiser could push a running variance below zero.
    """
    rate = settings.learning_rate
    if settings.optimiser == "sgd" and settings.momentum:
        speeds = {
            name: settings.momentum * moments.get(f"velocity/{name}", 0)
            + current[name]
            - mean[name]
            for name in parameters
        }
        stepped = {name: current[name] - rate * speed for name, speed in speeds.items()}
        return mean | stepped, {f"velocity/{name}": speed for name, speed in speeds.items()}
    if settings.optimiser == "sgd" and rate == 1:
        return mean, {}
    if settings.optimiser == "sgd":
        return mean | {name: current[name].lerp(mean[name], rate) for name in parameters}, {}
    steps = int(moments.get("steps", 0)) + 1
    beta1, beta2 = ADAM_BETAS
    moved, updated = dict(mean), {"steps": torch.tensor(steps)}
    for name in parameters:
        gradient = current[name] - mean[name]
        first = beta1 * moments.get(f"first/{name}", 0) + (1 - beta1) * gradient
        second = beta2 * moments.get(f"second/{name}", 0) + (1 - beta2) * gradient.square()
        scale = (second / (1 - beta2**steps)).sqrt() + ADAM_EPSILON
        moved[name] = current[name] - rate * first / (1 - beta1**steps) / scale
        updated |= {f"first/{name}": first, f"second/{name}": second}
    return moved, updated


def gradient_diversity(
    updates: Iterable[Weights], start: Weights, parameters: Collection[str]
) -> float | None:
    """The steps' summed squares over the square of their sum. It is lower where clients agree."""
    origin = parameters_to_vector(start[name] for name in parameters)
    squares, total = 0.0, torch.zeros_like(origin)
    for weights in updates:
        step = parameters_to_vector(weights[name] for name in parameters) - origin
        squares += float(step.dot(step))
        total += step
    square = float(total.dot(total))
    return squares / square if square and math.isfinite(squares + square) else None


def blend(start: Weights, end: Weights, share: float) -> Weights:
    return {
        name: start[name].lerp(tensor, share) if tensor.is_floating_point() else tensor
        for name, tensor in end.items()
    }


def moving_average(average: Weights, latest: Weights, decay: float, count: int) -> Weights:
    """The exponential mean of `count` models, corrected so that the untrained one has no part."""
    return blend(average, latest, (1 - decay) / (1 - decay**count))


def _cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return (tensor if dtype.is_floating_point else tensor.round()).to(dtype)
