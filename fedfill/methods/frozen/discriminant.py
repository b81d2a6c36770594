"""Linear discriminant analysis from sums, and its exact cross-validation.

Classes share one covariance, which is shrunk towards a sphere, and are equally likely beforehand.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fedfill.methods.frozen.sums import Sums
from fedfill.training.classifier import Weights

SHRINKAGES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)  # the sphere's variance, over the mean one
NEVER = -30.0  # the logit of a class without samples, where the others' mean is zero
LEAST_SPREAD = 0.05  # within classes, of the whole: with one sample each, they show none
# How far a class's synthetic mean may be taken to miss its real one, in samples' variances. So the
# synthetic samples of a class count as 10 to 200 real ones.
MISSES = (1 / 200, 1 / 10)
TELLING_COUNT = 5  # real samples, at which a class has half a say in how the synthetic ones differ
MOST_VALUES = 2**21  # in a batch of groups


@dataclass(frozen=True)
class Discriminant:
    """Vectors are kept along the covariance's axes, where any shrinkage is only a scaling."""

    axes: Tensor
    variances: Tensor  # along them
    freedom: int
    sphere: float  # the variance that a shrinkage of 1 adds
    real_counts: Tensor
    real_means: Tensor
    counts: Tensor  # with what the synthetic samples count for
    totals: Tensor  # likewise, the sum of each class's features
    # A mean of few samples lies far from everything, so its class would seldom be answered. This
    # share of that excess is taken back.
    allowance: float = 1

    @classmethod
    def of(cls, real: Sums, synthetic: Sums | None = None) -> Self:
        parts = [real, synthetic] if synthetic else [real]
        freedom = max(1, sum(each.freedom for each in parts))
        scatter = torch.stack([each.scatter() for each in parts]).sum(0)
        variances, axes = torch.linalg.eigh(scatter / freedom)
        variances, counts, means = variances.clamp(min=0), real.counts.double(), real.means @ axes
        spread = real.power() - float((real.features.double().sum(0) / real.count).square().mean())
        sphere = max(float(variances.mean()), LEAST_SPREAD * spread, 1e-6 * real.power(), 1e-12)
        alone = cls(
            axes, variances, freedom, sphere, counts, means, counts, counts[:, None] * means
        )
        return alone._with(synthetic) if synthetic else alone

    def _with(self, synthetic: Sums) -> Self:
        """The synthetic means are a prior, whose error the classes with real samples show."""
        real, drawn = self.real_counts, synthetic.counts.double()
        say = real / (real + TELLING_COUNT) * (drawn > 0)
        say, means = say / say.sum().clamp(min=1e-9), synthetic.means @ self.axes
        means = means + say @ (self.real_means - means)  # what all synthetic samples have in common
        scales, told = self._scales(1), int(say.count_nonzero())
        errors = ((self.real_means - means) * scales).square().sum(1) / self._noise(scales)
        by_chance = 1 / real.clamp(min=1) + 1 / drawn.clamp(min=1)
        miss = say @ (errors * told / (told - 1) - by_chance) if told > 1 else MISSES[1]
        worth = drawn / (1 + drawn * min(max(float(miss), MISSES[0]), MISSES[1]))
        totals = self.totals + worth[:, None] * means
        return replace(self, counts=real + worth, totals=totals)

    def synthetic_only(self) -> Self:
        """Without the real samples' say on the means. It answers only classes that have some."""
        counts = (self.counts - self.real_counts) * (self.real_counts > 0)
        totals = self.totals - self.real_counts[:, None] * self.real_means
        return replace(self, counts=counts, totals=totals, allowance=0)

    def head(self, shrinkage: float, temperature: float = 1) -> Weights:
        scales, known = self._scales(shrinkage), self.counts > 0
        means = (self.totals * scales)[known] / self.counts[known, None]
        weight = (means * scales) @ self.axes.T
        bias = (
            self.allowance * self._noise(scales) / self.counts[known] - means.square().sum(1)
        ) / 2
        weights, biases = torch.zeros_like(self.totals), torch.full_like(self.counts, NEVER)
        weights[known] = (weight - weight.mean(0)) / temperature
        biases[known] = (bias - bias.mean()) / temperature
        return {"weight": weights.float(), "bias": biases.float()}

    def held_out_logits(self, features: Tensor, labels: Tensor, groups: Tensor) -> Tensor:
        """By shrinkage, sample and class: the answers of heads solved without the sample's group.

        The samples must be among those summed, and their groups whole.
        """
        features = features.double() @ self.axes
        logits = features.new_empty(len(SHRINKAGES), len(labels), len(self.counts))
        for rows in groups_alike(groups, max(features.shape[1], len(self.counts))):
            for place, shrinkage in enumerate(SHRINKAGES):
                logits[place, rows] = self._without(features[rows], labels[rows], shrinkage)
        return logits

    def _without(self, features: Tensor, labels: Tensor, shrinkage: float) -> Tensor:
        """For a batch of groups of one size. Woodbury's identity takes each out of the scatter."""
        scales, member = self._scales(shrinkage), one_hot(labels, len(self.counts)).double()
        x, totals, taken = features * scales, self.totals * scales, member.sum(1, keepdim=True)
        d = (features - self.real_means[labels]) * scales / self.freedom**0.5
        # The scatter loses dᵀKd, as the means move too. This is the inverse of that K.
        shares = member / self.real_counts.clamp(min=1)
        loss = torch.eye(labels.shape[1]) - (shares * (self.real_counts > taken)) @ member.mT
        dx, dt = d @ x.mT, d @ totals.T
        hx, ht = torch.linalg.solve(loss - d @ d.mT, torch.cat([dx, dt], 2)).tensor_split(
            [dx.shape[2]], 2
        )
        # Products under the covariance that is left: of samples, and of the classes' totals.
        xx, xt = x @ x.mT + dx.mT @ hx, x @ totals.T + dx.mT @ ht
        tt = totals.square().sum(1) + (dt * ht).sum(1, keepdim=True)
        to_totals = xt - xx @ member
        squares = tt - (member * (xt + to_totals)).sum(1, keepdim=True)
        left = self.counts - taken
        logits = (to_totals + (self.allowance * self._noise(scales) - squares / left) / 2) / left
        return logits.where(left > 0, -1e30)

    def _scales(self, shrinkage: float) -> Tensor:
        return (self.variances + shrinkage * self.sphere).rsqrt()

    def _noise(self, scales: Tensor) -> Tensor:
        """A sample's squared distance from the mean of its class."""
        return (self.variances * scales.square()).sum().clamp(min=1e-12)


def groups_alike(groups: Tensor, width: int) -> Iterator[Tensor]:
    """Rows by group and member, for some groups of one size at a time."""
    order = groups.argsort(stable=True)
    sizes = groups.bincount()[groups[order]]
    for size in sizes.unique().tolist():
        yield from order[sizes == size].view(-1, size).split(max(1, MOST_VALUES // (size * width)))
