"""Mending a split by hash, which may leave a rare class untested, or a small site untrained."""

from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from fedfill.data.dataset import Samples


def mended(whole: Samples, is_test: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Every class and site keeps a group in training. Then every class that can has one in test.

    The group nearest to the line crosses it, so the choice too depends on content alone.
    """
    classes, sites = whole.labels.tolist(), whole.domains.tolist()
    trained = {key for row in np.flatnonzero(~is_test) for key in (classes[row], sites[row])}
    if trained >= {*classes, *sites} and {*whole.labels[is_test].tolist()} == {*classes}:
        return is_test
    rows: defaultdict[str, list[int]] = defaultdict(list)
    groups = whole.groups()
    for row in np.argsort(whole.draws("test"), kind="stable"):
        rows[groups[row]].append(row)
    # Classes are numbers and sites are names, so one counter serves both.
    holds = {g: {key for r in own for key in (classes[r], sites[r])} for g, own in rows.items()}
    tested = {group for group, own in rows.items() if is_test[own].any()}
    in_training = Counter(key for group in rows if group not in tested for key in holds[group])
    is_test = is_test.copy()
    for group in reversed(rows):
        if group in tested and not all(in_training[key] for key in holds[group]):
            tested.remove(group)
            in_training.update(holds[group])
            is_test[rows[group]] = False
    untested = {*classes} - {*whole.labels[is_test].tolist()}
    for group, own in rows.items():
        is_spare = group not in tested and all(in_training[key] > 1 for key in holds[group])
        if is_spare and untested & holds[group]:
            untested -= holds[group]
            in_training.subtract(holds[group])
            is_test[own] = True
    return is_test
