"""Flick's choices: who is weak on what, and which images to reuse."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fedfill.runs.pool.members import Member

Labels = NDArray[np.int64]


def class_accuracies(predicted: Labels, labels: Labels, classes: int) -> list[float | None]:
    """None for a class of which there is no image."""
    seen = np.bincount(labels, minlength=classes).tolist()
    right = np.bincount(labels[predicted == labels], minlength=classes).tolist()
    return [hits / count if count else None for hits, count in zip(right, seen, strict=True)]


def weak_clients(
    accuracies: Mapping[str, Sequence[float | None]], classes: Sequence[str], threshold: float
) -> dict[str, list[str]]:
    """The decision matrix, as the clients with a 1 in each row that has any."""
    rows = {
        label: [c for c, own in accuracies.items() if (a := own[index]) is None or a < threshold]
        for index, label in enumerate(classes)
    }
    return {label: clients for label, clients in rows.items() if clients}


def match_prompts(
    labels: Sequence[str],
    cosines: NDArray[np.float32],
    pool: Sequence[Member],
    recipients: Mapping[str, Collection[str]],
    threshold: float,
) -> list[Member | None]:
    """For each prompt, the closest pool image that may stand in for a new one.

    Sentence encoders rate most short prompts as alike, even across classes. So a match must be of
    the same class, new to every recipient, and not yet used in this round.
    """
    free = set(range(len(pool)))
    matches: list[Member | None] = []
    for label, row in zip(labels, cosines, strict=True):
        candidates = [
            index
            for index in sorted(free)
            if pool[index].label == label
            and row[index] >= threshold
            and set(pool[index].holders).isdisjoint(recipients[label])
        ]
        best = max(candidates, key=row.__getitem__, default=None)
        free -= {best}
        matches.append(None if best is None else pool[best])
    return matches
