"""A ridge regression for each label from sums, its exact cross-validation, and its calibration."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fedfill.methods.frozen.by_label.sums import MIDDLES, Histograms, LabelSums
from fedfill.methods.frozen.discriminant import NEVER, SHRINKAGES, groups_alike
from fedfill.methods.frozen.messages import UNTESTED
from fedfill.training.classifier import Weights

LEAST_SLOPE = 0.01  # where held-out scores say nothing, all get about the label's share


class Solved(NamedTuple):
    shrinkage: float
    head: Weights
    thresholds: Tensor


class _Curve(NamedTuple):
    """From a score to its log odds, which at `cut` are the label's `prior` ones."""

    slope: float
    cut: float
    prior: float
    loss: float = 0  # over that of a constant answer, so that a rare label counts as much


@dataclass(frozen=True)
class Ridge:
    """Vectors are kept along the covariance's axes, where any shrinkage is only a scaling."""

    count: int
    centre: Tensor
    axes: Tensor
    variances: Tensor  # along them
    sphere: float  # the variance that a shrinkage of 1 adds
    shares: Tensor  # of the samples, by label
    covariances: Tensor  # of each label with the features

    @classmethod
    def of(cls, sums: LabelSums) -> Self:
        whole, count = sums.together(), sums.count
        variances, axes = torch.linalg.eigh(whole.scatter() / count)
        variances, centre, shares = (
            variances.clamp(min=0),
            whole.means[0],
            sums.counts.double() / count,
        )
        sphere = max(float(variances.mean()), 1e-6 * sums.power(), 1e-12)
        covariances = (sums.features.double() / count - shares[:, None] * centre) @ axes
        return cls(count, centre, axes, variances, sphere, shares, covariances)

    def held_out_scores(self, features: Tensor, labels: Tensor, groups: Tensor) -> Tensor:
        """By shrinkage, sample and label: the scores of heads solved without the sample's group.

        The samples must be among those summed, and no group may be all of those.
        """
        centred, labels = (features.double() - self.centre) @ self.axes, labels.double()
        scores = centred.new_empty(len(SHRINKAGES), *labels.shape)
        for place, shrinkage in enumerate(SHRINKAGES):
            slopes, spreads = self._slopes(shrinkage)
            scales = (self.count * (self.variances + shrinkage * self.sphere)).rsqrt()
            for rows in groups_alike(groups, max(centred.shape[1], labels.shape[1])):
                x, y, size = centred[rows], labels[rows], rows.shape[1]
                hat = 1 / self.count + (x * scales) @ (x * scales).mT
                errors = torch.linalg.solve(torch.eye(size) - hat, y - self.shares - x @ slopes.T)
                # The share of the others falls where the group has the label, and is no score.
                others = (self.count * self.shares - y.sum(1, keepdim=True)) / (self.count - size)
                scores[place, rows] = (y - errors - others) / spreads
        return scores

    def solve(self, held_out: Histograms) -> Solved:
        """A label is named where it is likelier than in a sample taken at random.

        That gives the greatest sum of sensitivity and specificity.
        """
        counts = held_out.counts
        known = ((self.shares > 0) & (self.shares < 1)).nonzero().flatten().tolist()
        tested = [label for label in known if counts[0, label].sum(1).all()]
        trials = [{label: _platt(own[label]) for label in tested} for own in counts]
        losses = [round(sum(curve.loss for curve in own.values()), 5) for own in trials]
        # A tie goes to more shrinkage.
        place = len(losses) - 1 - int(np.argmin(losses[::-1])) if tested else UNTESTED[0]
        slopes, spreads = self._slopes(shrinkage := SHRINKAGES[place])
        directions = slopes / spreads[:, None]
        weight, bias = torch.zeros_like(slopes), torch.where(self.shares < 1, NEVER, -NEVER)
        thresholds = torch.zeros_like(bias)
        for label in known:
            curve = trials[place].get(label) or self._untested(label, directions[label])
            weight[label] = curve.slope * directions[label] @ self.axes.T
            bias[label] = -weight[label] @ self.centre - curve.slope * curve.cut
            thresholds[label] = curve.prior
        return Solved(shrinkage, {"weight": weight.float(), "bias": bias}, thresholds)

    def _slopes(self, shrinkage: float) -> tuple[Tensor, Tensor]:
        """By label, with the deviation of the scores that they give."""
        slopes = self.covariances / (self.variances + shrinkage * self.sphere)
        return slopes, (slopes.square() @ self.variances).sqrt().clamp(min=1e-12)

    def _untested(self, label: int, direction: Tensor) -> _Curve:
        """As if both kinds of sample were normal, and spread as widely as all together."""
        share = self.shares[label]
        gap = float(self.covariances[label] @ direction / (share * (1 - share)))
        return _Curve(gap, float(0.5 - share) * gap, float(share.logit()))


def _platt(histograms: Tensor) -> _Curve:
    """Platt's scaling. Without his soft targets, data with no error would ask for certainty."""
    from sklearn.linear_model import LogisticRegression  # slow to load, and sites never need it

    without, having = histograms.double().numpy()
    yes = having * (having.sum() + 1) / (having.sum() + 2) + without / (without.sum() + 2)
    weights = np.concatenate([without + having - yes, yes])
    scores, truth = np.tile(MIDDLES.numpy(), 2), np.repeat([0, 1], len(MIDDLES))
    fitted = LogisticRegression(C=100, solver="newton-cholesky").fit(
        scores[:, None], truth, weights
    )
    slope, offset = float(fitted.coef_[0, 0]), float(fitted.intercept_[0])
    prior = float(np.log(having.sum() / without.sum()))
    if slope < LEAST_SLOPE:
        return _Curve(LEAST_SLOPE, 0, prior, 1)
    fit, constant = (
        weights @ np.logaddexp(0, (1 - 2 * truth) * odds)
        for odds in (slope * scores + offset, prior)
    )
    return _Curve(slope, (prior - offset) / slope, prior, float(fit / constant))
