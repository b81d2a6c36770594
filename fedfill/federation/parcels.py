"""Synthetic images on their way to a client."""

from collections.abc import Sequence

import torch

from fedfill.federation.inbox import INBOX, parcel_name
from fedfill.federation.run import Run
from fedfill.pool.bans import erased_images
from fedfill.pool.members import labelled_pixels
from fedfill.pool.samples import SampleKey
from fedfill.storage.message import Message


def pack(run: Run, keys: Sequence[SampleKey]) -> Message:
    size = run.settings.model.image_size
    pixels, labels = labelled_pixels(run.folder, keys, run.data.classes, size)
    tensors = {"pixels": torch.from_numpy(pixels), "labels": torch.from_numpy(labels)}
    return Message(tensors, {"ids": [key.id for key in keys]})


def restock(run: Run) -> None:
    """Give simulated clients the parcels that a pulled or forked run came without."""
    lives = run.ledger.advance(run.folder, run.folder.rounds_done()).lives
    erased = erased_images(run.folder)
    for manifest in run.folder.manifests():
        for client, ids in manifest.pool.delivered.items():
            inbox, name = run.folder.client(client) / INBOX, parcel_name(manifest.round)
            keys = [
                SampleKey(id=each, label=lives[each].label, round=lives[each].round)
                for each in ids
                if not lives[each].withdrawn and each not in erased
            ]
            if keys and client in run.data.clients and not inbox.exists(name):
                pack(run, keys).write(inbox, name)
