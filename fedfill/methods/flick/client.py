"""A client's side of Flick: train, caption a few telling images, and take in synthetic ones."""

from dataclasses import replace
from typing import Literal

import torch
from pydantic import BaseModel

from fedfill.data.dataset import Dataset
from fedfill.engine import inbox
from fedfill.engine.client import Client, ClientOp
from fedfill.engine.generation import captions
from fedfill.engine.payload import Empty
from fedfill.methods.fedavg import client as fedavg
from fedfill.methods.fedavg.messages import Broadcast, Update
from fedfill.methods.flick.settings import FlickSettings

CHOICE_FILE = "to-caption.json"


class Choice(BaseModel):
    format: Literal[1] = 1
    round: int
    pictures: list[str]  # their digests


def train(client: Client, request: Broadcast) -> Update:
    """It also picks the images to caption, so that its model need not come back for that."""
    update, own = fedavg.train(client, request), client.settings.section(FlickSettings)
    by_loss = client.settings.wants_captions and own.captions and own.caption_choice == "loss"
    private = client.settings.privacy.captions_epsilon
    if by_loss and not private and update.weights and len(real := client.countable()):
        model = client.classifier.with_weights(update.weights)
        outputs, targets = model.logits(real.pixels), torch.from_numpy(real.labels)
        losses = model.objective.loss(outputs, targets, reduction="none").numpy()
        pictures = real.digests[captions.one_of_each_class(losses, real.labels)].tolist()
        client.state.save(CHOICE_FILE, Choice(round=client.round, pictures=pictures))
    return update


def _chosen(client: Client, real: Dataset) -> list[int]:
    choice = client.state.load(CHOICE_FILE, Choice) if client.state.exists(CHOICE_FILE) else None
    if not choice or choice.round != client.round:
        return captions.at_random(client, real)
    rows = {digest: row for row, digest in enumerate(real.digests.tolist())}
    return [rows[each] for each in choice.pictures if each in rows]


TRAIN = replace(fedavg.TRAIN, answer=train, together=None)
SUMMARISE = captions.captioning("summarise", _chosen)
COMPENSATE = ClientOp("compensate", inbox.receive, inbox.Delivery, Empty, reveals=())
