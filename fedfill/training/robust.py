"""Combining updates of which some may be hostile."""

import math
from collections.abc import Iterable, Sequence
from statistics import median

import torch

from fedfill.settings.learning import ServerSettings
from fedfill.training.aggregation import WEIGHTING_POWERS, blend, weighted_mean
from fedfill.training.classifier import Weights


def combine(
    updates: Iterable[tuple[Weights, int]], start: Weights, settings: ServerSettings
) -> Weights:
    """From the clients' weights and sample counts. Only `mean` reads the counts."""
    if settings.rule == "mean" and settings.clip is None:  # it holds one update at a time
        return weighted_mean((weights, weight_of(count, settings)) for weights, count in updates)
    models, counts = map(list, zip(*updates, strict=True))
    if settings.clip is not None:
        models = clipped(models, start, None if settings.clip == "median" else settings.clip)
    if settings.rule == "mean":
        return weighted_mean(zip(models, (weight_of(c, settings) for c in counts), strict=True))
    if settings.rule == "krum":
        return weighted_mean((models[index], 1) for index in krum(models, settings.tolerate))
    most = (len(models) - 1) // 2
    return trimmed_mean(models, most if settings.rule == "median" else min(most, settings.tolerate))


def weight_of(count: int, settings: ServerSettings) -> float:
    return min(count, settings.max_count or count) ** WEIGHTING_POWERS[settings.weighting]


def clipped(models: Sequence[Weights], start: Weights, bound: float | None) -> list[Weights]:
    """Shorten each step to the bound, or else to the median step (Sun et al., 2019)."""
    lengths = [math.sqrt(_square_distance(model, start)) for model in models]
    bound = median(lengths) if bound is None else bound
    return [
        model if length <= bound else blend(start, model, bound / length)
        for model, length in zip(models, lengths, strict=True)
    ]


def trimmed_mean(models: Sequence[Weights], trim: int) -> Weights:
    """Of each value, leave out the `trim` highest and lowest (Yin et al., 2018)."""
    result = {}
    for name, like in models[0].items():
        ordered = torch.stack([model[name] for model in models]).sort(0).values
        result[name] = ordered[trim : len(models) - trim].double().mean(0).to(like.dtype)
    return result


def krum(models: Sequence[Weights], hostile: int) -> list[int]:
    """All but the `hostile` updates that lie farthest from their neighbours.

    This is Multi-Krum (Blanchard et al., 2017). It needs 2 · hostile + 3 updates, and with fewer
    leaves out only as many as that allows.
    """
    count = len(models)
    hostile = max(0, min(hostile, (count - 3) // 2))
    distances = torch.zeros(count, count, dtype=torch.float64)
    for first, second in torch.triu_indices(count, count, 1).T.tolist():
        distances[first, second] = _square_distance(models[first], models[second])
    scores = (distances + distances.T).sort(1).values[:, 1 : count - hostile - 1].sum(1)
    return sorted(scores.argsort(stable=True)[: count - hostile].tolist())


def _square_distance(first: Weights, second: Weights) -> float:
    return sum(
        float((tensor.double() - second[name].double()).square().sum())
        for name, tensor in first.items()
        if tensor.is_floating_point()
    )
