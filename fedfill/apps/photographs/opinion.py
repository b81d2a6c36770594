"""A second opinion on each photograph, from a linear discriminant of all the others.

It is solved from sums, so its time and memory grow only in step with the number of photographs.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, logsumexp, softmax

from fedfill.base.progress import track
from fedfill.data.feature_cache import Features
from fedfill.data.pixel_view import Rows

FOLDS = 10
SHRINKAGE = 1.0  # of the covariance, towards a sphere of its mean variance
SLIPS = 0.05  # the share of labels that is taken to be wrong beforehand
EVEN_SLIPS = 5  # of each class are imagined besides, to all other classes alike
PASSES = 6
TEMPERATURES = np.geomspace(0.5, 200, 25)
MOST_TEMPERED = 5000  # photographs, on which the temperature is chosen

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Opinion:
    doubt: Floats  # the log odds that the label is wrong; NaN where nothing can be said
    rival: Rows  # the likeliest of the other classes

    @classmethod
    def on(cls, features: Features, labels: Rows, groups: Rows) -> Self:
        """No photograph is judged by another of its group, which may share its mistake."""
        names, labels = np.unique(labels, return_inverse=True)
        squares, rows = _held_out_squares(features, labels, _folds(labels, groups)), len(labels)
        doubt, rival = np.full(rows, np.nan), labels.copy()
        known = np.isfinite(squares)
        if (judged := known[np.arange(rows), labels] & (known.sum(axis=1) > 1)).any():
            prior = np.log(np.bincount(labels))
            doubt[judged], rival[judged] = _doubts(squares[judged], labels[judged], prior)
        return cls(doubt, names[rival])


def _folds(labels: Rows, groups: Rows) -> Rows:
    """Groups are dealt in turn, class by class, so that even a small class lies in several."""
    _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(labels[firsts], kind="stable"))[groups] % FOLDS


def _held_out_squares(features: Features, labels: Rows, folds: Rows) -> Floats:
    """By photograph and class, the squared Mahalanobis distance as the other folds measure it."""
    classes, width, centre = labels.max() + 1, features.shape[1], features.mean(axis=0, dtype=float)
    parts = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]

    def sums(rows: Rows) -> tuple[Floats, Floats, Floats]:
        own, totals = features[rows] - centre, np.zeros((classes, width))
        np.add.at(totals, labels[rows], own)
        return np.bincount(labels[rows], minlength=classes).astype(float), totals, own.T @ own

    by_fold, squares = [sums(rows) for rows in parts], np.full((len(labels), classes), np.inf)
    whole = [sum(each) for each in zip(*by_fold, strict=True)]
    for rows, own in track(zip(parts, by_fold, strict=True), "Judging labels", len(parts)):
        counts, totals, moments = (all_ - part for all_, part in zip(whole, own, strict=True))
        if (freedom := counts.sum() - (known := counts > 0).sum()) < 1:
            continue
        means = totals[known] / counts[known, None]
        variances, axes = np.linalg.eigh((moments - totals[known].T @ means) / freedom)
        shrunk = variances.clip(min=0) + max(SHRINKAGE * variances.mean(), 1e-12)
        points, means = (
            (each @ axes) / np.sqrt(shrunk) for each in (features[rows] - centre, means)
        )
        # The mean of few photographs lies far from everything, by this much.
        excess = (variances / shrunk).sum() / counts[known]
        lengths = np.square(points).sum(axis=1, keepdims=True) + np.square(means).sum(axis=1)
        squares[np.ix_(rows, known)] = lengths - 2 * points @ means.T - excess
    return squares


def _doubts(squares: Floats, labels: Rows, prior: Floats) -> tuple[Floats, Rows]:
    """People confuse like classes, so where slips lead is learnt in turn with the temperature."""

    def joint(rows: slice, temperature: float) -> Floats:
        """By class, the log chance that the photograph is of it, and got the label that it has."""
        return log_softmax(prior - squares[rows] / 2 / temperature, axis=1) + slips.T[labels[rows]]

    some = slice(None, None, len(labels) // MOST_TEMPERED + 1)
    slips = _slips(np.zeros((len(prior), len(prior))))
    for _ in range(PASSES):
        best = max(TEMPERATURES, key=lambda each: logsumexp(joint(some, each), axis=1).sum())
        chances, counts = joint(slice(None), best), np.zeros_like(slips)
        np.add.at(counts.T, labels, softmax(chances, axis=1))
        slips = _slips(counts)
    own = np.arange(len(labels)), labels
    right, chances[own] = chances[own], -np.inf
    return logsumexp(chances, axis=1) - right, chances.argmax(axis=1)


def _slips(counts: Floats) -> Floats:
    """By class and label, the log chance of that label.

    The share of slips is fixed, or two classes that the backbone confuses would pass for many.
    """
    is_right = np.eye(len(counts), dtype=bool)
    wrong = np.where(is_right, 0, counts + EVEN_SLIPS / (len(counts) - 1))
    return np.log(np.where(is_right, 1 - SLIPS, SLIPS * wrong / wrong.sum(axis=1, keepdims=True)))
