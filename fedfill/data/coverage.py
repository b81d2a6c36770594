"""Mending a split by hash, which may leave a rare class untested, or a small site untrained."""

from collections import Counter, defaultdict
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from fedfill.data.dataset import Samples


def mended(whole: Samples, is_test: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Every class and site keeps a group in training. Then every class that can has one in test.

    The group nearest to the line crosses it, so the choice too depends on content alone.
    """
    # Classes are numbers and sites are names, so one set holds both.
    classes = [{*np.flatnonzero(own).tolist()} if own.ndim else {int(own)} for own in whole.labels]
    keys = [own | {site} for own, site in zip(classes, whole.domains.tolist(), strict=True)]

    def untested() -> set[int]:
        return set().union(*classes).difference(*compress(classes, is_test))

    if not untested() and not set().union(*keys).difference(*compress(keys, ~is_test)):
        return is_test
    rows: defaultdict[str, list[int]] = defaultdict(list)
    groups = whole.groups()
    for row in np.argsort(whole.draws("test"), kind="stable"):
        rows[groups[row]].append(row)
    holds = {group: {key for row in own for key in keys[row]} for group, own in rows.items()}
    tested = {group for group, own in rows.items() if is_test[own].any()}
    in_training = Counter(key for group in rows if group not in tested for key in holds[group])
    is_test = is_test.copy()
    for group in reversed(rows):
        if group in tested and not all(in_training[key] for key in holds[group]):
            tested.remove(group)
            in_training.update(holds[group])
            is_test[rows[group]] = False
    lacking = untested()
    for group, own in rows.items():
        is_spare = group not in tested and all(in_training[key] > 1 for key in holds[group])
        if is_spare and lacking & holds[group]:
            lacking -= holds[group]
            in_training.subtract(holds[group])
            is_test[own] = True
    return is_test
