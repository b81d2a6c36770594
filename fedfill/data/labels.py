"""The two forms of labels: an index for each sample, or with several a row of 0 and 1."""

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.int64]


def members(labels: Labels, classes: int) -> NDArray[np.bool_]:
    """By sample and class, whether the one is of the other. A model's answers fit too."""
    return labels == 1 if labels.ndim == 2 else labels[:, None] == np.arange(classes)


def class_counts(labels: Labels, classes: int) -> NDArray[np.int64]:
    return labels.sum(0) if labels.ndim == 2 else np.bincount(labels, minlength=classes)


def agree(answers: Labels, labels: Labels) -> NDArray[np.bool_]:
    """For each sample, whether the whole answer is right."""
    same = answers == labels
    return np.asarray(same.all(1) if labels.ndim == 2 else same, np.bool_)


def strata(labels: Labels) -> Labels:
    """One class for each sample to deal it by: its rarest label, or a further one for none."""
    if labels.ndim == 1:
        return labels
    rarest = np.where(labels, labels.sum(0), len(labels) + 1).argmin(1)
    return np.where(labels.any(1), rarest, labels.shape[1])


def part_sizes(labels: Labels, classes: int) -> NDArray[np.int64]:
    """How many samples a sum by class tells of: those of each, or without and with each label."""
    have = class_counts(labels, classes)
    return have if labels.ndim == 1 else np.column_stack([len(labels) - have, have]).ravel()
