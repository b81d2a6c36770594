"""Synthetic images that a client has received. They are kept by round, so a retry adds none."""

from collections.abc import Collection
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


def inventory(inbox: Store) -> dict[int, list[str]]:
    """By round, the ids of the images."""
    _drop_damaged(inbox)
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
    _drop_damaged(inbox)
    _without(inbox, unwanted)


def _drop_damaged(inbox: Store) -> None:
    """The coordinator sends again whatever a client lacks when it joins."""
    for name in inbox.names():
        try:
            Message.read(inbox, name)
        except DamagedError:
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
            delivery = Message(tensors, {"ids": [ids[row] for row in rows]})
            delivery.write(inbox, name)
        deliveries.append(delivery)
    return deliveries
