"""From the clients' weights to the next global model."""

from collections.abc import Collection, Iterable

import torch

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
        if not got.isfinite().all():
            return f"{name} holds NaN or infinity"
        if name.endswith("running_var") and (got < 0).any():
            return f"{name} is negative"
    return None


def weighted_mean(updates: Iterable[tuple[Weights, float]]) -> Weights:
    """Average parameters and buffers, holding one update at a time."""
    sums: Weights = {}
    dtypes: dict[str, torch.dtype] = {}
    total = 0.0
    for weights, count in updates:
        total += count
        for name, tensor in weights.items():
            sums[name] = sums.get(name, 0) + count * tensor.double()
            dtypes[name] = tensor.dtype
    return {name: _cast(summed / total, dtypes[name]) for name, summed in sums.items()}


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
    squares, total = 0.0, torch.zeros(())
    for weights in updates:
        step = torch.cat([(weights[name] - start[name]).double().flatten() for name in parameters])
        squares, total = squares + float(step.square().sum()), total + step
    return squares / square if (square := float(total.square().sum())) else None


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
