"""The mathematics of an audit."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from fedfill.data.likeness import neighbours

NEIGHBOURS = 5

Vectors = NDArray[np.float32]


def isolated(vectors: Vectors, labels: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Whether at most one of a picture's nearest neighbours shares its label."""
    return (labels[neighbours(vectors, NEIGHBOURS)] == labels[:, None]).sum(axis=1) <= 1


def duplication(held: Mapping[str, Collection[int]]) -> tuple[float | None, float | None]:
    """Of all images that clients hold: the share that repeat one at the same client, and the share
    that another client has too. Each image is given as the row of its original."""
    if not (total := sum(map(len, held.values()))):
        return None, None
    clients_with = Counter(row for rows in held.values() for row in set(rows))
    within = sum(len(rows) - len(set(rows)) for rows in held.values())
    between = sum(clients_with[row] > 1 for rows in held.values() for row in rows)
    return within / total, between / total


def diversity(vectors: Vectors) -> float | None:
    """The mean cosine distance between two different unit vectors."""
    if (count := len(vectors)) < 2:
        return None
    total = vectors.sum(axis=0, dtype=np.float64)
    return float(1 - (total @ total - count) / (count * (count - 1)))


def frechet_distance(first: Vectors, second: Vectors) -> float:
    """Between Gaussians fitted to each set (Heusel et al., 2017). Small sets inflate it."""
    one, other = (np.atleast_2d(np.cov(each, rowvar=False)) for each in (first, second))
    overlap = np.sqrt(np.linalg.eigvals(one @ other).real.clip(min=0)).sum()
    shift = np.square(first.mean(axis=0) - second.mean(axis=0)).sum()
    return float(shift + one.trace() + other.trace() - 2 * overlap)


def kernel_distance(first: Vectors, second: Vectors) -> float:
    """Unbiased squared MMD with a cubic kernel (Bińkowski et al., 2018), on unit vectors."""

    def kernel(left: Vectors, right: Vectors) -> NDArray[np.float64]:
        return (left.astype(np.float64) @ right.T + 1) ** 3

    def among(vectors: Vectors) -> float:
        values = kernel(vectors, vectors)
        return (values.sum() - values.trace()) / (len(vectors) * (len(vectors) - 1))

    return float(among(first) + among(second) - 2 * kernel(first, second).mean())
