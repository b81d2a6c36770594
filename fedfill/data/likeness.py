"""Blank pictures, near-duplicates and nearest neighbours, found without comparing all pairs."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fedfill.base.progress import track
from fedfill.data.pixel_view import Pixels, Rows

SKETCH_SIZE = 16  # pictures are compared at this size, which forgives resizing and compression
BLANK_RANGE = 12  # of 255, between a sketch's darkest and lightest value in any channel
NEAR_SHARE = 0.12  # of the pictures' contrast, by which near-duplicates may differ
TREES = 8
LEAF_SIZE = 400
BLOCK = 1000  # rows at a time, where all pairs are compared
AXES = 48  # along which trees tell points apart


def blank(sketches: Pixels) -> NDArray[np.bool_]:
    return np.ptp(sketches, axis=(1, 2)).max(axis=1) < BLANK_RANGE


def originals(sketches: Pixels, exact: bool = False) -> Rows:
    """For each picture, the row of the first that looks the same. Often that is its own."""
    values = (sketches - np.float32(127.5)) / 255
    allowed = NEAR_SHARE**2 * values.var(axis=(1, 2)).mean(axis=1) * values[0].size + 0.01
    flat, links = values.reshape(len(values), -1), []
    squares = np.square(flat).sum(axis=1)
    for rows, candidates in _candidates(flat, exact, "Comparing pictures"):
        others = candidates[candidates <= rows[-1]]  # an original comes before its copy
        apart = squares[rows, None] + squares[others] - 2 * flat[rows] @ flat[others].T
        alike = apart <= np.minimum(allowed[rows, None], allowed[others])
        links.append((rows, others[alike.argmax(axis=1)]))
    starts, ends = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(len(starts)), (starts, ends)), (len(flat), len(flat)))
    _, families = connected_components(graph)  # which join the copy of a copy
    return np.unique(families, return_index=True)[1][families]


def neighbours(vectors: NDArray[np.float32], count: int, exact: bool = False) -> Rows:
    """For each unit vector, the rows of the nearest others."""
    count = min(count, len(vectors) - 1)
    nearest, best = np.full((len(vectors), count), -1), np.full((len(vectors), count), -np.inf)
    for rows, others in _candidates(vectors, exact, "Finding neighbours") if count else ():
        cosines = vectors[rows] @ vectors[others].T
        for known in (rows, *nearest[rows].T):
            cosines[known[:, None] == others] = -np.inf
        scores = np.hstack([best[rows], cosines])
        among = np.hstack([nearest[rows], np.broadcast_to(others, cosines.shape)])
        top = np.arange(len(rows))[:, None], np.argpartition(scores, -count)[:, -count:]
        best[rows], nearest[rows] = scores[top], among[top]
    return nearest


def _candidates(points: NDArray[Any], exact: bool, doing: str) -> Iterable[tuple[Rows, Rows]]:
    """Some rows and those to compare them with, which include them. Both are in rising order.

    They share a leaf of a random projection tree (Dasgupta and Freund, 2008). Near points seldom
    fall apart in every tree, and each point meets at most TREES * LEAF_SIZE others.
    """
    everything, random = np.arange(len(points)), np.random.default_rng(0)
    if exact or len(points) <= TREES * LEAF_SIZE:
        blocks = np.split(everything, range(BLOCK, len(points), BLOCK))
        return ((rows, everything) for rows in track(blocks, doing))
    some = points[random.choice(everything, AXES, replace=False)]
    places = points @ np.linalg.qr(some.T)[0]

    def leaves(rows: Rows, wanted: int) -> list[Rows]:
        if wanted == 1:
            return [np.sort(rows)]
        rows, cut = random.permutation(rows), len(rows) * (half := wanted // 2) // wanted
        order = rows[np.argpartition(places[rows] @ (places[rows[0]] - places[rows[1]]), cut)]
        return leaves(order[:cut], half) + leaves(order[cut:], wanted - half)

    trees = (leaves(everything, -(-len(points) // LEAF_SIZE)) for _ in track(range(TREES), doing))
    return ((leaf, leaf) for tree in trees for leaf in tree)
