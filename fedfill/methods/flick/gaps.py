"""Under secure sums the server sees no client's model, so each client tests its own on the pool."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import torch
from pydantic import BaseModel

from fedfill.engine.client import Client, ClientOp, Reveals
from fedfill.engine.payload import Empty, Payload, Tensors
from fedfill.engine.round import Round, named
from fedfill.methods.fedavg.contribution import contributing
from fedfill.methods.fedavg.messages import Broadcast, Update
from fedfill.methods.flick import client as flick
from fedfill.methods.flick import rules
from fedfill.methods.flick.records import Decided, Decision
from fedfill.methods.flick.settings import FlickSettings

GAPS_FILE = "gaps.json"


class WithPool(Broadcast):
    pool: Tensors = {}  # its `pixels` and `labels`, which are not kept


class Gaps(Payload):
    weak: list[str] = []


class Found(BaseModel):
    format: Literal[1] = 1
    round: int
    weak: list[str]


def with_pool(r: Round, request: Broadcast) -> Broadcast:
    pixels, labels = map(torch.from_numpy, r.run.pool_pixels(r.stock.pool))
    return WithPool(**dict(request), pool={"pixels": pixels, "labels": labels})


def train(client: Client, request: Broadcast) -> Update:
    assert isinstance(request, WithPool)
    update, classes = flick.train(client, request), client.classifier.blueprint.classes
    weak = list(classes)
    if update.weights and len(client.data.train) >= client.limits.least_count:
        model = client.classifier.with_weights(update.weights)
        predicted = model.objective.predict(model.logits(request.pool["pixels"].numpy()))
        own = rules.class_accuracies(predicted, request.pool["labels"].numpy(), len(classes))
        threshold = client.settings.section(FlickSettings).accuracy_threshold
        weak = list(rules.weak_clients({client.name: own}, classes, threshold))
    client.state.save(GAPS_FILE, Found(round=client.round, weak=weak))
    return update


def tell_gaps(client: Client, _: Empty) -> Gaps:
    found = client.state.load(GAPS_FILE, Found) if client.state.exists(GAPS_FILE) else None
    return Gaps(weak=found.weak if found and found.round == client.round else [])


TRAIN = contributing(replace(flick.TRAIN, answer=train, request=WithPool))
# Under an ε it follows from weights that are already private.
GAPS = ClientOp("tell_gaps", tell_gaps, Empty, Gaps, (Reveals.GAPS,), True, secure_only=True)


def to_those_in_it(r: Round, client: str, _aggregated: object) -> Empty | None:
    return None if client in r.draft.excluded else Empty()


@named("decide")
def decide(r: Round, gaps: Mapping[str, Gaps]) -> Decision:
    classes = r.run.data.classes.names
    rows = {label: [name for name, own in gaps.items() if label in own.weak] for label in classes}
    decision = Decision(
        accuracies={name: [None] * len(classes) for name in gaps},
        weak={label: names for label, names in rows.items() if names},
    )
    r.draft.note(Decided(decision=decision))
    return decision
