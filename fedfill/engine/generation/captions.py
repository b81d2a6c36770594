"""A client's summary: a few captions, without labels."""

from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationInfo, model_validator

from fedfill.data.dataset import Dataset
from fedfill.engine.client import Client, ClientOp, Reveals
from fedfill.engine.generation import private_styles
from fedfill.engine.generation.styles import public_styles
from fedfill.engine.payload import Empty, Payload
from fedfill.engine.round import Round
from fedfill.modalities.image.decoding import glance
from fedfill.runs.records import Guarantee
from fedfill.synthesis.prompts.writing import Caption

MAX_CAPTION_CHARACTERS = 2000

# The rows to caption, among those that may be.
Chooser = Callable[[Client, Dataset], list[int]]


class Summary(Payload):
    captions: list[Annotated[str, Field(max_length=MAX_CAPTION_CHARACTERS)]]
    privacy: Guarantee = {}

    @model_validator(mode="after")
    def _one_per_class(self, info: ValidationInfo) -> Self:
        if info.context and len(self.captions) > info.context["classes"]:
            raise ValueError("more captions than classes")
        return self


def captioning(name: str, choose: Chooser) -> ClientOp[Empty, Summary]:
    def summarise(client: Client, _: Empty) -> Summary:
        if epsilon := client.settings.privacy.captions_epsilon:
            return _private_summary(client, epsilon)
        if not len(real := client.countable()):
            return Summary(captions=[])
        images = [glance(real.entries[row].content) for row in choose(client, real)]
        # Sorted, because the order of the classes would give their labels away.
        captions = sorted(filter(None, client.backends.captioner.caption(images)))
        return Summary(captions=[text[:MAX_CAPTION_CHARACTERS] for text in captions])

    silent = Summary(captions=[])
    return ClientOp(name, summarise, Empty, Summary, (Reveals.CAPTIONS,), True, silent)


def one_of_each_class(losses: NDArray[np.float32], labels: NDArray[np.int64]) -> list[int]:
    """The hardest of a class that is well learnt, else the cleanest."""
    by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    means = np.array([losses[rows].mean(dtype=np.float64) for rows in by_class])
    return [
        int(rows[losses[rows].argmax() if mean <= means.mean() else losses[rows].argmin()])
        for rows, mean in zip(by_class, means, strict=True)
    ]


def at_random(client: Client, real: Dataset) -> list[int]:
    draws = np.random.default_rng(client.seed("captions")).random(len(real), np.float32)
    return one_of_each_class(draws, real.labels)


def not_purged(r: Round, clients: Collection[str]) -> list[str]:
    return sorted(set(clients) - set(r.stock.purged_clients))


def received(r: Round, summaries: Mapping[str, Summary]) -> list[Caption]:
    """The manifest also gets what they cost each client in privacy."""
    for name, sent in summaries.items():
        unprotected: Guarantee = {"captions": None} if sent.captions else {}
        r.draft.note_privacy(name, sent.privacy or unprotected)
    return [Caption(client=name, text=t) for name, sent in summaries.items() for t in sent.captions]


def _private_summary(client: Client, epsilon: float) -> Summary:
    styles, real = public_styles(client.settings.privacy), client.data.train
    entries = list(real.entries[np.unique(real.groups(), return_index=True)[1]])
    chosen = private_styles.private_styles(
        client.budget,
        styles,
        client.settings.scorer.model,
        lambda: private_styles.votes(client.backends.scorer, styles, entries),
        epsilon,
    )
    # No captioner made these, so they have not met the owner's rules yet.
    allowed = filter(
        client.backends.caption_filter.allows, chosen[: len(client.classifier.blueprint.classes)]
    )
    return Summary(
        captions=list(allowed), privacy={"captions": private_styles.epsilon_spent(client.budget)}
    )
