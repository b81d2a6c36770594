"""Scoring models on the samples that clients hold back. Only counts come back."""

from collections.abc import Collection, Mapping
from typing import Self

import numpy as np

from fedfill.base import incidents
from fedfill.engine.client import Client, ClientOp, Reveals
from fedfill.engine.payload import Payload, Tensors
from fedfill.engine.round import Round
from fedfill.engine.run import Run
from fedfill.storage.mailbox.listener import RefusalError
from fedfill.training.aggregation import blend
from fedfill.training.classifier import Weights
from fedfill.training.metrics import tally
from fedfill.training.tally import Tallies, Tally

SERVED = "served"
MOST_MODELS = 3  # in a call, as each tells of the images that it is scored on
MOST_JUDGES = 50


class Models(Payload):
    """Several come in one request, so that all are scored on the very same images."""

    models: dict[str, Tensors]
    halfway: str | None = None  # a name for the mean of two, which is scored but need not travel


class Scores(Payload):
    tallies: dict[str, Tally] = {}

    def scored(self) -> int:
        return max((sum(each.seen) for each in self.tallies.values()), default=0)

    def __add__(self, other: Self) -> Self:
        both = self.tallies.keys() & other.tallies.keys()
        sums = {name: Tally.total([self.tallies[name], other.tallies[name]]) for name in both}
        return self.but(tallies=self.tallies | other.tallies | sums)

    def of(self, model: str) -> Tally | None:
        return found if (found := self.tallies.get(model)) and any(found.seen) else None


def validate(client: Client, request: Models) -> Scores:
    models = dict(request.models)
    require_few(len(models) + bool(request.halfway))
    if request.halfway:
        first, second = (models[name] for name in sorted(models))
        models[request.halfway] = blend(first, second, 0.5)
    tallies = {
        name: tally(client.classifier.with_weights(weights), client.data.validation)
        for name, weights in models.items()
    }
    return Scores(tallies=tallies)


def score_test_part(client: Client, request: Models) -> Scores:
    model = client.classifier.with_weights(request.models[SERVED])
    return Scores(tallies={SERVED: tally(model, client.test)} if client.test else {})


VALIDATE = ClientOp("validate", validate, Models, Scores, (Reveals.SCORES,))
# At the end, on the part that each site keeps from every choice. A method's own must have its name.
TEST = ClientOp("test", score_test_part, Models, Scores, (Reveals.SCORES,))


def require_few(models: int) -> None:
    if models > MOST_MODELS:
        raise RefusalError("policy", f"A call may have at most {MOST_MODELS} models scored.")


def testers(r: Round) -> list[str]:
    """The sites to ask for the run's test scores, if those are to come from sites."""
    folder = r.run.folder
    if r.run.data.test is not None:
        return []
    # A client that ever kept no part has trained this model, or its parent, on what is in it now.
    told = [folder.record().clients, *(each.holdings for each in folder.manifests())]
    if any(held.test is None for holdings in told for held in holdings.values()):
        return []
    keepers = {name for name, held in folder.holdings().items() if held.test}
    return [name for name in r.run.transport.present() if name in keepers]


def name_the_untested(run: Run, tested: Collection[str]) -> None:
    if tested and (others := sorted(run.folder.holdings().keys() - set(tested))):
        incidents.report(f"The test scores leave out {', '.join(others)}, which gave no counts.")


def panel(r: Round) -> list[str]:
    """The clients whose counts steer a round: all, or a sample where there are many."""
    present = r.run.transport.present()
    order = np.random.default_rng(r.seed("panel")).permutation(len(present))
    return [present[place] for place in sorted(order[:MOST_JUDGES])]


def by_model(replies: Mapping[str, Scores], models: Collection[str]) -> Tallies:
    """Of the clients that hold any image back and scored every model."""
    whole = {name: own for name, own in replies.items() if all(map(own.of, models))}
    return {model: {name: own.tallies[model] for name, own in whole.items()} for model in models}


def score_everywhere(r: Round, models: dict[str, Weights]) -> Tallies:
    replies = r.ask(VALIDATE, r.run.transport.present(), r.given(Models(models=models)))
    return by_model(replies.result(), models)


def score_test_parts(r: Round, weights: Weights) -> dict[str, Tally]:
    replies = r.ask(TEST, testers(r), r.given(Models(models={SERVED: weights})))
    return by_model(replies.result(), [SERVED])[SERVED]
