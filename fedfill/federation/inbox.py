"""Synthetic images that a client has received. They are kept by round, so a retry adds none."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fedfill.data.pixel_view import PixelView
from fedfill.federation.client import Client
from fedfill.storage.message import Message
from fedfill.storage.store import DamagedError, Store

INBOX = "received"


def parcel_name(round_number: int) -> str:
    return f"{round_number:06}.safetensors"


def receive(client: Client, parcel: Message) -> Message:
    keep(client.state / INBOX, client.round, parcel)
    return Message()


def keep(inbox: Store, round_number: int, parcel: Message) -> None:
    """An empty parcel takes back what came in that round."""
    if parcel.fields["ids"]:
        parcel.write(inbox, parcel_name(round_number))
    else:
        inbox.remove(parcel_name(round_number))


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
    inbox.remove(parcel_name(client.round))  # from a try of this round that never counted
    parcels = [parcel.tensors for parcel in _without(inbox, set(withdrawn))]
    real = client.data.train
    if not parcels:
        return real.pixels, real.labels
    return (
        replace(real.pixels, extra=np.concatenate([each["pixels"].numpy() for each in parcels])),
        np.concatenate([real.labels, *(parcel["labels"].numpy() for parcel in parcels)]),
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
    parcels = []
    for name in inbox.names():
        parcel = Message.read(inbox, name)
        ids = parcel.fields["ids"]
        rows = [row for row, each in enumerate(ids) if each not in unwanted]
        if not rows:
            inbox.remove(name)
            continue
        if len(rows) < len(ids):
            tensors = {part: tensor[rows] for part, tensor in parcel.tensors.items()}
            parcel = Message(tensors, {"ids": [ids[row] for row in rows]})
            parcel.write(inbox, name)
        parcels.append(parcel)
    return parcels
