"""From the clients' weights to the next global model."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable

import torch

from fedfill.settings.learning import ServerSettings
from fedfill.training.classifier import Weights

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8
SMALL_TENSOR = 2**15  # values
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
    floats = [name for name, each in expected.items() if each.is_floating_point()]
    if floats and not math.isfinite(as_vector(update, floats).sum()):  # one call for a sound one
        for name in floats:
            if not update[name].isfinite().all():
                return f"{name} holds NaN or infinity"
    for name in floats:
        if name.endswith("running_var") and update[name].numpy().min() < 0:
            return f"{name} is negative"
    return None


def as_vector(tensors: Weights, names: Iterable[str]) -> torch.Tensor:
    """With a hundred tiny updates, calls cost more than sums. This is one, and may be a view."""
    return torch._utils._flatten_dense_tensors([tensors[name] for name in names])


def weighted_mean(updates: Iterable[tuple[Weights, float]]) -> Weights:
    """Average parameters and buffers as a running sum, holding one update at a time."""
    sums: list[tuple[list[str], torch.Tensor]] = []
    first: Weights = {}
    total = 0.0
    for weights, count in updates:
        if not first:
            first = weights
            sums = [
                (names, torch.zeros(sum(first[n].numel() for n in names), dtype=torch.float64))
                for names in _bundles(first)
            ]
        total += count
        for names, summed in sums:
            summed.add_(as_vector(weights, names), alpha=count)
    means: Weights = {}
    for names, summed in sums:
        parts = summed.div_(total).split([first[name].numel() for name in names])
        means |= {n: _cast(part, first[n]) for n, part in zip(names, parts, strict=True)}
    return {name: means[name] for name in first}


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
    origin = as_vector(start, parameters)
    squares, total = 0.0, torch.zeros_like(origin)
    for weights in updates:
        step = as_vector(weights, parameters) - origin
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


def _bundles(tensors: Weights) -> list[list[str]]:
    """The small tensors of one type go together. A large one would only be copied."""
    bundles = defaultdict(list)
    for name, each in tensors.items():
        bundles[name if each.numel() > SMALL_TENSOR else each.dtype].append(name)
    return list(bundles.values())


def _cast(mean: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    rounded = mean if like.is_floating_point() else mean.round()
    return rounded.view(like.shape).to(like.dtype, copy=True)
