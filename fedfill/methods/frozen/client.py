"""A client's side: sum its features, and later try heads on them."""

import hashlib

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, one_hot

from fedfill.data.dataset import Dataset
from fedfill.engine.client import Client, ClientOp, Reveals
from fedfill.engine.payload import Empty
from fedfill.methods.frozen.discriminant import Discriminant
from fedfill.methods.frozen.messages import TEMPERATURES, Pooled, Trials
from fedfill.methods.frozen.sums import Sums
from fedfill.storage.mailbox.listener import RefusalError
from fedfill.training.classifier import Classifier

MOST_TRIED = 1000  # of a class over all clients, and of a patient's: more would add only time


def sum_features(client: Client, _: Empty) -> Sums:
    return sums_of(client.classifier, client.countable())


def sums_of(classifier: Classifier, data: Dataset) -> Sums:
    features, labels = classifier.features(data.pixels), torch.from_numpy(data.labels)
    return Sums.of(features, labels, len(classifier.blueprint.classes))


def cross_validate(client: Client, pooled: Pooled) -> Trials:
    whole, classifier = client.countable(), client.classifier
    own = sums_of(classifier, whole)
    if any(each and each.fault(*own.features.shape) for each in (pooled.real, pooled.synthetic)):
        raise RefusalError("call", "The pooled sums are impossible.")
    data = tried(whole, pooled.real)
    if len(data) < client.limits.least_count or not client.limits.scores:
        return Trials.none()
    trials = try_heads(classifier, data, pooled)
    alone = _held_out(Discriminant.of(own), classifier.features(data.pixels), data).argmax(2)
    return trials.but(alone=int((alone == torch.from_numpy(data.labels)).sum(1).max()))


SUM = ClientOp("sum_features", sum_features, Empty, Sums, (Reveals.SUMS,), declined=Sums.none())
CROSS_VALIDATE = ClientOp(
    "cross_validate",
    cross_validate,
    Pooled,
    Trials,
    (Reveals.SUMS, Reveals.SCORES),
    declined=Trials.none(),
)


def tried(data: Dataset, pooled: Sums) -> Dataset:
    """Whole groups, drawn by their names, so that the partition has no say."""
    names, groups = np.unique(data.groups(), return_inverse=True)
    draws = [int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) / 2**32 for name in names]
    rarest = np.full(len(names), np.inf)
    np.minimum.at(rarest, groups, pooled.counts.numpy()[data.labels])
    is_tried = (np.array(draws) * rarest < MOST_TRIED) & (np.bincount(groups) <= MOST_TRIED)
    return data[is_tried[groups]]


def try_heads(classifier: Classifier, data: Dataset, pooled: Pooled) -> Trials:
    features, labels = classifier.features(data.pixels), torch.from_numpy(data.labels)
    parts = [_held_out(each, features, data) for each in pooled.discriminants]
    if pooled.synthetic:
        head = pooled.discriminants[-1].synthetic_only().head(shrinkage=1)
        parts.append(linear(features, **head)[None].double())
    logits = torch.cat(parts)
    member = one_hot(labels, classes := logits.shape[2]).double()
    # As Platt does. Without it, data with no error would ask for full certainty.
    targets = member + (1 / classes - member) / (pooled.real.count + 2)
    losses = [((logits / each).softmax(2) - targets).square().sum(2) for each in TEMPERATURES]
    right = (logits.argmax(2) == labels).double()
    return Trials(
        seen=member.sum(0).float(),
        right=((right[:, None] * right) @ member).float(),
        loss=(torch.stack(losses, 1) @ member).float(),
    )


def _held_out(discriminant: Discriminant, features: Tensor, data: Dataset) -> Tensor:
    groups = torch.from_numpy(np.unique(data.groups(), return_inverse=True)[1])
    return discriminant.held_out_logits(features, torch.from_numpy(data.labels), groups)
