"""FedMGP's mathematics. Prompts are (groups, length, width), and features (groups, rows, width)."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from fedfill.methods.fedmgp.settings import FedMgpSettings, Penalty


def likeness(features: torch.Tensor, penalty: Penalty) -> torch.Tensor:
    """The mean over pairs of groups, then over rows. It is highest where the groups are equal."""
    if len(features) < 2:
        return features.new_zeros(())
    first, second = features[torch.triu_indices(len(features), len(features), 1)]
    if penalty == "cosine":
        return functional.cosine_similarity(first, second, dim=-1).mean()
    gap = first - second
    return -(gap.abs() if penalty == "l1" else gap.norm(dim=-1)).mean()


def cosines(prompts: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
    """Diverged prompts score 0, so that they reach the server and are named there."""
    own, other = (functional.normalize(each.flatten(1)) for each in (prompts, others))
    return (own @ other.T).nan_to_num()


def scores(prompts: torch.Tensor, slots: torch.Tensor) -> list[float]:
    """Each group's highest cosine with a global prompt."""
    return cosines(prompts, slots).amax(1).tolist()


def first_draw_odds(scores: list[float], temperature: float) -> NDArray[np.float64]:
    return (torch.tensor(scores, dtype=torch.float64) / temperature).softmax(0).numpy()


def select(
    scores: list[float] | None, settings: FedMgpSettings, random: np.random.Generator
) -> list[int]:
    """The group that fills each slot. There are no scores until there are global prompts."""
    if settings.selection in ("all", "fixed"):
        return list(range(settings.slots))
    if scores is None or settings.selection == "random":
        return random.permutation(settings.groups)[: settings.slots].tolist()
    if settings.selection == "highest":
        return np.argsort(np.negative(scores), kind="stable")[: settings.slots].tolist()
    left, chosen = list(range(settings.groups)), []
    for _ in range(settings.slots):
        odds = first_draw_odds([scores[group] for group in left], settings.temperature)
        chosen.append(left.pop(random.choice(len(left), p=odds)))
    return chosen


def write_back(prompts: torch.Tensor, chosen: list[int], slots: torch.Tensor) -> torch.Tensor:
    return prompts.index_copy(0, torch.tensor(chosen, dtype=torch.long), slots)


def combined(local: float, base: float, novel: float) -> float:
    """The paper's CM: the mean of Local and the harmonic mean of Base and Novel."""
    return (local + (2 * base * novel / (base + novel) if base + novel else 0)) / 2
