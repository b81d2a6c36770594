"""Synthetic images that a client has received. They are kept by round, so a retry adds none."""

import numpy as np
from numpy.typing import NDArray

from fedfill.data.images import Pixels
from fedfill.federation.client import Client
from fedfill.storage.message import Message


def receive(client: Client, parcel: Message) -> Message:
    parcel.write(client.state / "received", _name(client.round))
    return Message()


def training_images(client: Client) -> tuple[Pixels, NDArray[np.int64]]:
    """The client's real images, then all that it received in earlier rounds."""
    inbox = client.state / "received"
    inbox.remove(_name(client.round))  # from a try of this round that never counted
    parcels = [Message.read(inbox, name).tensors for name in inbox.names()]
    real = client.data.train
    return (
        np.concatenate([real.pixels, *(parcel["pixels"].numpy() for parcel in parcels)]),
        np.concatenate([real.labels, *(parcel["labels"].numpy() for parcel in parcels)]),
    )


def _name(round_number: int) -> str:
    return f"{round_number:06}.safetensors"
