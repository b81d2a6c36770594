"""The client's summary: a few captions, without labels."""

import torch
from torch.nn import functional

from fedfill.data.images import decode
from fedfill.federation.client import Client
from fedfill.methods.flick.rules import choose_to_caption
from fedfill.storage.message import Message


def summarise(client: Client, own_update: Message) -> Message:
    real = client.data.train
    if not len(real):
        return Message(fields={"captions": []})
    logits = client.classifier.with_weights(own_update.tensors).logits(real.pixels)
    losses = functional.cross_entropy(logits, torch.from_numpy(real.labels), reduction="none")
    chosen = choose_to_caption(losses.numpy(), real.labels)
    images = [decode(real.entries[row].content) for row in chosen]
    # Sorted, because the order of the classes would give their labels away.
    captions = sorted(filter(None, client.backends.captioner.caption(images)))
    return Message(fields={"captions": captions})
