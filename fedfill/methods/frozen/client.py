"""A client's side: sum its features, and later try heads on them."""

import hashlib
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, one_hot

from fedfill.data.dataset import Dataset
from fedfill.engine.client import Client, ClientOp, Reveals, Summed
from fedfill.engine.payload import Empty
from fedfill.methods.frozen.discriminant import Discriminant
from fedfill.methods.frozen.messages import (
    SYNTHETIC,
    TEMPERATURES,
    Chosen,
    OwnContest,
    Pooled,
    Trials,
)
from fedfill.methods.frozen.records import Tried
from fedfill.methods.frozen.sums import Sums
from fedfill.storage.mailbox.listener import RefusalError
from fedfill.training.classifier import Classifier

TRIED_FILE = "tried.json"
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
    if not len(data := tried(whole, pooled.real)):
        return Trials.none(pooled.heads, len(own.counts))
    trials = try_heads(classifier, data, pooled)
    features, labels = classifier.features(data.pixels), torch.from_numpy(data.labels)
    # It has the total and its own part, so it can leave itself out with no further sum.
    if others := pooled.without(own):
        for head in range(min(pooled.heads, SYNTHETIC)):
            trials.unseen[head] = (linear(features, **others.head(head)).argmax(1) == labels).sum()
    alone = _held_out(Discriminant.of(own), features, data).argmax(2)
    return trials.but(alone=int((alone == labels).sum(1).max()))


def by_itself(client: Client, pooled: Pooled) -> Trials:
    trials = cross_validate(client, pooled)
    return trials if _may_tell(client, trials.count) else Trials.none()


def in_a_sum(client: Client, pooled: Pooled) -> Trials:
    """It keeps its own figures, of which it may be asked for one head's."""
    trials = cross_validate(client, pooled)
    rights = [int(trials.rights(head).sum()) for head in range(pooled.heads)]
    unseen = trials.unseen.long().tolist()
    kept = Tried(
        round=client.round, seen=trials.count, alone=trials.alone, rights=rights, unseen=unseen
    )
    client.state.save(TRIED_FILE, kept)
    return trials


def tell_contest(client: Client, chosen: Chosen) -> OwnContest:
    own = client.state.load(TRIED_FILE, Tried) if client.state.exists(TRIED_FILE) else None
    if not own or own.round != client.round or not _may_tell(client, own.seen):
        return OwnContest()
    together, unseen = own.rights[chosen.head], own.unseen[chosen.head]
    return OwnContest(seen=own.seen, alone=own.alone, together=together, unseen=unseen)


def _may_tell(client: Client, seen: int) -> bool:
    return seen >= client.limits.least_count and client.limits.scores


def _no_sums(classifier: Classifier, _settings: object, _request: Empty) -> Sums:
    return Sums.zero(*classifier.linear_head()["weight"].shape)


def _no_trials(classifier: Classifier, _settings: object, pooled: Pooled) -> Trials:
    return Trials.none(pooled.heads, len(classifier.blueprint.classes))


SUM = ClientOp(
    "sum_features",
    sum_features,
    Empty,
    Sums,
    (Reveals.SUMS,),
    declined=Sums.none(),
    summed=Summed(_no_sums, by_class=True),
)
CROSS_VALIDATE = ClientOp(
    "cross_validate",
    by_itself,
    Pooled,
    Trials,
    (Reveals.SUMS, Reveals.SCORES),
    declined=Trials.none(),
)
CROSS_VALIDATE_IN_A_SUM = replace(
    CROSS_VALIDATE,
    answer=in_a_sum,
    reveals=(Reveals.SCORES,),
    summed=Summed(_no_trials, by_class=True),
    secure_only=True,
)
CONTEST = ClientOp(
    "tell_contest", tell_contest, Chosen, OwnContest, (Reveals.SCORES,), secure_only=True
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
        unseen=torch.zeros(len(logits)),
    )


def _held_out(discriminant: Discriminant, features: Tensor, data: Dataset) -> Tensor:
    groups = torch.from_numpy(np.unique(data.groups(), return_inverse=True)[1])
    return discriminant.held_out_logits(features, torch.from_numpy(data.labels), groups)
