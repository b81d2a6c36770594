"""Sums that one patient moves by at most 1, so that noise can hide any patient in them."""

import math
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedfill.engine.client import Client, ClientOp, Reveals, Summed
from fedfill.engine.payload import Payload, Tensors
from fedfill.training.classifier import Classifier

# The length of each part of one image's term. Their squares are their shares of the budget.
COUNTS, LENGTHS, MOMENTS, FEATURES = (math.sqrt(share) for share in (0.04, 0.01, 0.18, 0.77))
OCTAVES = 4, 8  # the features' length is taken to be within 2⁸ times of 2⁴


class Network(Payload):
    weights: Tensors  # of whatever is not frozen


class UnitSums(Payload):
    """Of features cut to a length of 1. A patient's images share one image's weight."""

    counts: Tensor  # by class
    lengths: Tensor  # of the features before that, from -1 to 1
    moments: Tensor  # the upper triangle, with what is off the diagonal standing for both halves
    features: Tensor  # by class

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, shares: Tensor, classes: int) -> Self:
        features, (middle, reach) = features.nan_to_num(0, 0, 0).double(), OCTAVES
        lengths = ((features.norm(dim=1).log2() - middle) / reach).clamp(-1, 1)
        units, by_class = normalize(features), features.new_zeros(classes, features.shape[1])
        weighted, (rows, columns, both) = shares[:, None] * units, _triangle(features.shape[1])
        return cls(
            counts=COUNTS * features.new_zeros(classes).index_add(0, labels, shares),
            lengths=LENGTHS * (shares @ lengths)[None],
            moments=MOMENTS * (weighted.T @ units)[rows, columns] * both,
            features=FEATURES * by_class.index_add(0, labels, weighted),
        )

    @property
    def patients(self) -> Tensor:
        """By class. Noise may have made any sum too small, or negative."""
        return (self.counts / COUNTS).clamp(min=1)

    @property
    def count(self) -> float:
        return max(1, float(self.counts.sum()) / COUNTS)

    @property
    def means(self) -> Tensor:
        return self.features / FEATURES / self.patients[:, None]

    @property
    def length(self) -> float:
        """Of a typical sample's features."""
        middle, reach = OCTAVES
        return float(2 ** (middle + reach * (self.lengths / LENGTHS / self.count).clamp(-1, 1)))

    def second_moment(self) -> Tensor:
        rows, columns, both = _triangle(width := self.features.shape[1])
        whole = self.moments.new_zeros(width, width)
        whole[rows, columns] = whole[columns, rows] = self.moments / both
        return whole / MOMENTS / self.count


def sum_units(client: Client, request: Network) -> UnitSums:
    data, model = client.data.train, client.classifier.with_weights(request.weights)
    labels, shares = torch.from_numpy(data.labels), torch.from_numpy(data.shares_of_a_patient())
    return UnitSums.of(model.features(data.pixels), labels, shares, len(model.blueprint.classes))


def _zero(classifier: Classifier, _settings: object, _request: Network) -> UnitSums:
    classes, width = classifier.linear_head()["weight"].shape
    nothing = torch.empty(0, width, dtype=torch.float64)
    return UnitSums.of(nothing, torch.empty(0, dtype=torch.long), nothing[:, 0], classes)


SUM_WITH_NOISE = ClientOp(
    "sum_with_noise",
    sum_units,
    Network,
    UnitSums,
    (Reveals.SUMS,),
    keeps_epsilon=True,
    summed=Summed(_zero, noised=True),
)


def _triangle(width: int) -> tuple[Tensor, Tensor, Tensor]:
    rows, columns = torch.triu_indices(width, width)
    return rows, columns, (1 + (rows != columns).double()).sqrt()
