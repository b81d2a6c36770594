"""Synthetic images that a client has received. They are kept by round, so a retry adds none."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from fedfill.data.pixel_view import PixelView
from fedfill.engine.client import Client
from fedfill.engine.payload import Empty, Payload
from fedfill.storage.message import Message
from fedfill.storage.store import DamagedError, Store

INBOX = "received"


class Delivery(Payload):
    pixels: torch.Tensor
    labels: torch.Tensor
    ids: list[str]
    classes: str = ""  # a digest of those that the labels go by


def digest_of_classes(names: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(list(names)).encode()).hexdigest()[:16]


def delivery_file(round_number: int) -> str:
    return f"{round_number:06}.safetensors"


def receive(client: Client, delivery: Delivery) -> Empty:
    keep(client.state / INBOX, client.round, delivery)
    return Empty()


def keep(inbox: Store, round_number: int, delivery: Delivery) -> None:
    """An empty one takes back what came in that round."""
    if delivery.ids:
        delivery.to_message().write(inbox, delivery_file(round_number))
    else:
        inbox.remove(delivery_file(round_number))


def inventory(inbox: Store, classes: Sequence[str] = ()) -> dict[int, list[str]]:
    """By round, the ids of the images."""
    drop_unusable(inbox, classes)
    names = inbox.names()
    return {int(name.partition(".")[0]): Message.read(inbox, name).fields["ids"] for name in names}


def training_images(
    client: Client, withdrawn: Collection[str]
) -> tuple[PixelView, NDArray[np.int64]]:
    """The client's real images, then all that it received in earlier rounds and may still use."""
    inbox = client.state / INBOX
    inbox.remove(delivery_file(client.round))  # from a try of this round that never counted
    deliveries = [delivery.tensors for delivery in _without(inbox, set(withdrawn))]
    real = client.data.train
    if not deliveries:
        return real.pixels, real.labels
    return (
        replace(real.pixels, extra=np.concatenate([each["pixels"].numpy() for each in deliveries])),
        np.concatenate([real.labels, *(delivery["labels"].numpy() for delivery in deliveries)]),
    )


def discard(inbox: Store, unwanted: Collection[str]) -> None:
    """Delete these images for good."""
    drop_unusable(inbox)
    _without(inbox, unwanted)


def drop_unusable(inbox: Store, classes: Sequence[str] = ()) -> None:
    """The coordinator sends again whatever a client lacks when it joins."""
    for name in inbox.names():
        try:
            labelled_by = Message.read(inbox, name).fields.get("classes")
        except DamagedError:
            inbox.discard(name)
        else:
            if classes and labelled_by != digest_of_classes(classes):
                inbox.discard(name)


def _without(inbox: Store, unwanted: Collection[str]) -> list[Message]:
    deliveries = []
    for name in inbox.names():
        delivery = Message.read(inbox, name)
        ids = delivery.fields["ids"]
        rows = [row for row, each in enumerate(ids) if each not in unwanted]
        if not rows:
            inbox.remove(name)
            continue
        if len(rows) < len(ids):
            tensors = {part: tensor[rows] for part, tensor in delivery.tensors.items()}
            delivery = Message(tensors, delivery.fields | {"ids": [ids[row] for row in rows]})
            delivery.write(inbox, name)
        deliveries.append(delivery)
    return deliveries
