"""Scoring models on the images that clients hold back. Only counts come back."""

from collections.abc import Collection, Mapping

import numpy as np
from pydantic import BaseModel

from fedfill import incidents
from fedfill.exchange.listener import RefusalError
from fedfill.federation.client import Client
from fedfill.federation.round import Mail, Round, between_rounds
from fedfill.federation.run import Run
from fedfill.storage.message import Message, as_part
from fedfill.training.aggregation import blend
from fedfill.training.classifier import Weights
from fedfill.training.metrics import tally
from fedfill.training.tally import Tally

# The occasions for it: a round's end, the warm start, and a rehearsal.
OCCASIONS = VALIDATE, PROBE, JUDGE = "validate", "probe", "judge"
TEST = "test"  # at the end, on the part that each site keeps from every choice
SERVED = "served"
MOST_MODELS = 3  # in a call, as each tells of the images that it is scored on
MOST_JUDGES = 50

# By model, then by client.
Tallies = dict[str, dict[str, Tally]]


class Validated(BaseModel):
    tallies: dict[str, Tally]  # by model


def validate(client: Client, request: Message) -> Message:
    """Several models come in one request, so that all are scored on the very same images."""
    names, halfway = request.fields["models"], request.fields["halfway"]
    require_few(len(names) + bool(halfway))
    models = {model: request.part(model) for model in names}
    if halfway:
        first, second = models.values()
        models[halfway] = blend(first, second, 0.5)
    tallies = {
        model: tally(client.classifier.with_weights(weights), client.data.validation)
        for model, weights in models.items()
    }
    return Message(fields=Validated(tallies=tallies).model_dump())


def require_few(models: int) -> None:
    if models > MOST_MODELS:
        raise RefusalError("policy", f"A call may have at most {MOST_MODELS} models scored.")


def score_test_part(client: Client, request: Message) -> Message:
    model = client.classifier.with_weights(request.part(SERVED))
    tallies = {SERVED: tally(model, client.test)} if client.test else {}
    return Message(fields=Validated(tallies=tallies).model_dump())


def testers(at: Round) -> list[str]:
    """The sites to ask for the run's test scores, if those are to come from sites."""
    folder = at.run.folder
    if at.run.data.test is not None:
        return []
    # A client that ever kept no part has trained this model, or its parent, on what is in it now.
    told = [folder.record().clients, *(each.holdings for each in folder.manifests())]
    if any(held.test is None for holdings in told for held in holdings.values()):
        return []
    keepers = {name for name, held in folder.holdings().items() if held.test}
    return [name for name in at.run.transport.gather(at) if name in keepers] if keepers else []


def name_the_untested(run: Run, tested: Collection[str]) -> None:
    if tested and (others := sorted(run.folder.holdings().keys() - set(tested))):
        incidents.report(f"The test scores leave out {', '.join(others)}, which gave no counts.")


def each_round(run: Run) -> bool:
    """A simulation with test data needs the counts only to stop early."""
    return bool(run.settings.sites.exchange or run.settings.stopping.patience)


def panel(at: Round) -> list[str]:
    """The clients whose counts steer a round: all, or a sample where there are many."""
    present = at.run.transport.present()
    order = np.random.default_rng(at.seed("panel")).permutation(len(present))
    return [present[place] for place in sorted(order[:MOST_JUDGES])]


def offer(
    at: Round, models: Mapping[str, Weights], occasion: str = VALIDATE, halfway: str | None = None
) -> None:
    """`halfway` names the mean of two models, which is scored too but need not travel."""
    tensors = {k: t for model in models for k, t in as_part(model, models[model]).items()}
    at.publish(occasion, Message(tensors, {"models": list(models), "halfway": halfway}))


def ask(at: Round, clients: Collection[str], occasion: str = VALIDATE) -> Mail:
    """Have them score what was last offered."""
    return at.call(occasion, dict.fromkeys(clients, at.published(occasion)))


def collect(at: Round, replies: Mail, models: list[str]) -> Tallies:
    """Of the clients that hold any image back and scored every model."""
    found: Tallies = {model: {} for model in models}
    for name, key in sorted(replies.items()):
        tallies = Validated.model_validate(at.read(key).fields).tallies
        if all(model in tallies and any(tallies[model].seen) for model in models):
            for model in models:
                found[model][name] = tallies[model]
    return found


def score_now(run: Run, models: Mapping[str, Weights]) -> Tallies:
    """Between rounds, at every client that can be reached."""
    with between_rounds(run) as at:
        clients = run.transport.gather(at)
        offer(at, models)
        return collect(at, ask(at, clients), list(models))


def score_at_the_end(run: Run, weights: Weights) -> dict[str, Tally]:
    """By site, on its test part."""
    with between_rounds(run) as at:
        if not (sites := testers(at)):
            return {}
        offer(at, {SERVED: weights}, TEST)
        return collect(at, ask(at, sites, TEST), [SERVED])[SERVED]
