"""The client's summary: a few captions, without labels."""

from collections.abc import Collection
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import BaseModel, Field, ValidationInfo, model_validator
from torch.nn import functional

from fedfill.data.images import decode
from fedfill.federation.client import Client
from fedfill.federation.round import Mail, Round
from fedfill.methods.flick.rules import choose_to_caption
from fedfill.privacy import summary
from fedfill.privacy.styles import public_styles
from fedfill.storage.message import Message
from fedfill.storage.records import Guarantee
from fedfill.storage.slugs import slug

MAX_CAPTION_CHARACTERS = 2000


class Summary(BaseModel):
    captions: list[Annotated[str, Field(max_length=MAX_CAPTION_CHARACTERS)]]
    privacy: Guarantee = {}

    @model_validator(mode="after")
    def _one_per_class(self, info: ValidationInfo) -> Self:
        if info.context and len(self.captions) > info.context["classes"]:
            raise ValueError("more captions than classes")
        return self


def ask_for_captions(at: Round, clients: Collection[str], own_updates: Mail | None = None) -> Mail:
    """Purged clients are not asked."""
    asked = sorted(set(clients) - set(at.stock().purged_clients))
    requests = own_updates or {name: at.post(f"blank/{slug(name)}", Message()) for name in asked}
    replies = at.call("summarise", {name: requests[name] for name in asked})
    for name, key in replies.items():
        sent = Summary(**at.read(key).fields)
        unprotected: Guarantee = {"captions": None} if sent.captions else {}
        at.note_privacy(name, sent.privacy or unprotected)
    return replies


def summarise(client: Client, own_update: Message) -> Message:
    """Without weights in the request, each class's image is picked at random."""
    if epsilon := client.settings.privacy.captions_epsilon:
        return Message(fields=_private_summary(client, epsilon).model_dump())
    # A caption speaks for its class, so that must have the least count.
    real = client.data.train
    real = real[np.bincount(real.labels)[real.labels] >= client.limits.least_count]
    if not len(real):
        return Message(fields={"captions": []})
    losses = np.random.default_rng(client.seed("captions")).random(len(real), np.float32)
    if weights := own_update.part():
        logits = client.classifier.with_weights(weights).logits(real.pixels)
        targets = torch.from_numpy(real.labels)
        losses = functional.cross_entropy(logits, targets, reduction="none").numpy()
    chosen = choose_to_caption(losses, real.labels)
    images = [decode(real.entries[row].content) for row in chosen]
    # Sorted, because the order of the classes would give their labels away.
    captions = sorted(filter(None, client.backends.captioner.caption(images)))
    return Message(fields={"captions": [text[:MAX_CAPTION_CHARACTERS] for text in captions]})


def _private_summary(client: Client, epsilon: float) -> Summary:
    styles, entries = public_styles(client.settings.privacy), list(client.data.train.entries)
    chosen = summary.private_styles(
        client.books,
        styles,
        client.settings.scorer.model,
        lambda: summary.votes(client.backends.scorer, styles, entries),
        epsilon,
    )
    return Summary(
        captions=chosen[: len(client.classifier.blueprint.classes)],
        privacy={"captions": summary.epsilon_spent(client.books)},
    )
