"""A client's side. The operations keep their names, so the rule on repeated sums spans both."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedfill.data.dataset import Dataset
from fedfill.data.labels import Labels, part_sizes
from fedfill.engine.client import Client, ClientOp, Reveals, Summed
from fedfill.methods.frozen.by_label.messages import Features, Trial
from fedfill.methods.frozen.by_label.ridge import Ridge
from fedfill.methods.frozen.by_label.sums import Histograms, LabelSums
from fedfill.methods.frozen.client import MOST_TRIED
from fedfill.storage.mailbox.listener import RefusalError
from fedfill.training.classifier import Classifier


def sum_features(client: Client, request: Features) -> LabelSums:
    told, enough = _told(client)
    if not enough.any():
        return _no_sums(client.classifier, None, request)
    return LabelSums.of(_features(client, request), torch.from_numpy(told), told.shape[1])


def cross_validate(client: Client, trial: Trial) -> Histograms:
    if not trial.count or trial.pooled.fault(*client.classifier.linear_head()["weight"].shape):
        raise RefusalError("call", "The pooled sums are impossible.")
    told, enough = _told(client)
    counts = held_out(trial.ridge, _features(client, trial), client.data.train, told).counts
    return Histograms(counts=counts * torch.from_numpy(enough)[..., None])


def by_itself(client: Client, trial: Trial) -> Histograms:
    return cross_validate(client, trial) if client.limits.scores else Histograms.none()


def held_out(ridge: Ridge, features: Tensor, data: Dataset, summed: Labels) -> Histograms:
    """`summed` are their labels as they are in the sums."""
    _, groups, sizes = np.unique(data.groups(), return_inverse=True, return_counts=True)
    tried = sizes[groups] <= min(MOST_TRIED, ridge.count - 1)
    marks, truth, kept = (torch.from_numpy(a[tried]) for a in (summed, data.labels, groups))
    scores = ridge.held_out_scores(features[torch.from_numpy(tried)], marks, kept)
    return Histograms.of(scores, truth)


def _features(client: Client, request: Features) -> Tensor:
    model = client.classifier
    trained = model.with_weights(request.weights) if request.weights else model
    return trained.features(client.data.train.pixels)


def _told(client: Client) -> tuple[Labels, NDArray[np.bool_]]:
    """Its labels, and for each whether enough samples lack it, and whether enough have it.

    With too few of either, all pass for the other kind, and still count for their other labels.
    """
    labels, limits = client.data.train.labels, client.limits
    sizes = part_sizes(labels, labels.shape[1])
    enough = np.array(limits.counted or sizes >= limits.least_count).reshape(-1, 2)
    lack, have = enough.T
    is_exact = (enough | (sizes == 0).reshape(-1, 2)).all(1)
    return np.where(is_exact, labels, have & ~lack), enough


def _no_sums(classifier: Classifier, _settings: object, _request: Features) -> LabelSums:
    return LabelSums.zero(*classifier.linear_head()["weight"].shape)


def _no_histograms(classifier: Classifier, _settings: object, _trial: Trial) -> Histograms:
    return Histograms.none(len(classifier.blueprint.classes))


SUM = ClientOp(
    "sum_features",
    sum_features,
    Features,
    LabelSums,
    (Reveals.SUMS,),
    declined=LabelSums.none(),
    summed=Summed(_no_sums, by_class=True),
)
CROSS_VALIDATE = ClientOp(
    "cross_validate",
    by_itself,
    Trial,
    Histograms,
    (Reveals.SUMS, Reveals.SCORES),
    declined=Histograms.none(),
)
CROSS_VALIDATE_IN_A_SUM = replace(
    CROSS_VALIDATE,
    answer=cross_validate,
    reveals=(Reveals.SCORES,),
    summed=Summed(_no_histograms, by_class=True),
    secure_only=True,
)
OPERATIONS = (SUM, CROSS_VALIDATE, CROSS_VALIDATE_IN_A_SUM)
