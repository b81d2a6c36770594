"""Photographs that are like no class, whatever their label."""

import numpy as np
from numpy.typing import NDArray

from fedfill.data.feature_cache import Features

FENCE = 1.5  # Tukey's, in interquartile ranges
LEAST_FENCED = 20  # photographs
TINY = 1e-6


def distances(features: Features, members: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The cosine distance to the nearest centre of a class, which has no part of the photograph.

    Strangers resemble each other, so their neighbours would vouch for them.
    """
    unit = features / np.linalg.norm(features, axis=1, keepdims=True).clip(TINY)
    members = np.column_stack([members, ~members.any(axis=1)])  # of several labels it may have none
    sums = (members.T @ unit).astype(float)
    products = unit @ sums.T
    squares = np.square(sums).sum(axis=1) - members * (2 * products - 1)
    cosines = (products - members) / np.sqrt(squares.clip(TINY))
    return 1 - np.where(members.sum(axis=0) > members, cosines, -1).max(axis=1)


def far_out(distances: NDArray[np.float64]) -> NDArray[np.bool_]:
    low, high = np.quantile(distances, [0.25, 0.75])
    return (distances > high + FENCE * (high - low) + TINY) & (len(distances) >= LEAST_FENCED)
