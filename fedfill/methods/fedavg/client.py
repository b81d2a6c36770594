"""A client's side: a few epochs from the global model."""

from collections.abc import Iterator, Sequence

import torch

from fedfill.base.hardware import least_busy
from fedfill.engine import inbox, training_loss
from fedfill.engine.client import Client, ClientOp, Reveals
from fedfill.methods.fedavg.memory import Memory
from fedfill.methods.fedavg.messages import Broadcast, Update
from fedfill.methods.fedavg.stacked import Share, train_stacked
from fedfill.runs.privacy.accounting import pay_for_a_round, spent
from fedfill.runs.records import Guarantee
from fedfill.training.local import Guidance, train_locally
from fedfill.training.loop import LossMeter
from fedfill.training.private_descent import train_privately
from fedfill.training.synthetic import BalancedSampler


def train(client: Client, request: Broadcast) -> Update:
    with least_busy(client.classifier.device) as device:
        return _train(client, request, device)


def train_together(clients: Sequence[Client], request: Broadcast) -> Iterator[Update]:
    first, settings = clients[0], clients[0].settings
    shares = [Share(c.data.train.pixels, c.data.train.labels, c.seed("training")) for c in clients]
    training, tuning, meter = settings.training, settings.tuning, LossMeter()
    results = train_stacked(
        first.classifier, request.weights, shares, training, tuning, _age(first, request), meter
    )
    for client, weights, loss in zip(clients, results, meter.mean(), strict=True):
        told = training_loss.told(client, loss)
        yield Update(weights=weights, count=len(first.data.train), loss=told)


TRAIN = ClientOp(
    "train",
    train,
    Broadcast,
    Update,
    (Reveals.WEIGHTS,),
    keeps_epsilon=True,
    together=train_together,
)


def _age(client: Client, request: Broadcast) -> int:
    return max(1, client.round - request.rounds_before)


def _train(client: Client, request: Broadcast, device: torch.device) -> Update:
    pixels, labels = inbox.training_images(client, request.withdrawn)
    if not len(labels):
        return Update(count=0)
    settings, memory, sampler = client.settings, Memory(client, request), None
    if drawn := request.synthetic:
        images = drawn["pixels"].numpy(), drawn["labels"].numpy()
        sampler = BalancedSampler(*images, request.synthetic_augmentation, client.seed("deck"))
    classifier = client.classifier.with_weights(request.weights | memory.own, device)
    age = _age(client, request)
    guidance = Guidance(age, memory.correction(), sampler, request.synthetic_weight)
    privacy, loss = Guarantee(), None
    if settings.privacy.weights_epsilon:
        steps, privacy = pay_for_a_round(client.books, request.share), spent(client.books)
        if steps is None:
            return Update(count=0, privacy=privacy)
        groups = client.data.train.groups()
        mean_gradient = train_privately(
            classifier, pixels, labels, groups, settings, steps, guidance
        )
    else:
        training, tuning, seed = settings.training, settings.tuning, client.seed("training")
        mean_gradient = train_locally(
            classifier, pixels, labels, training, tuning, seed, guidance, meter := LossMeter()
        )
        loss = training_loss.told(client, meter.mean())
    return Update(
        weights=(weights := classifier.weights()),
        control=memory.keep(weights, mean_gradient),
        count=len(labels),
        synthetic_share=1 - len(client.data.train) / len(labels) / (2 if sampler else 1),
        loss=loss,
        memory_lost=memory.lost,
        privacy=privacy,
    )
