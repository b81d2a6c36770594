"""Scoring models on the samples that clients hold back. Only counts come back."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from fedfill.base import incidents
from fedfill.data.dataset import Dataset, Samples
from fedfill.engine import noised_scores
from fedfill.engine.client import Client, ClientOp, Reveals, Summed
from fedfill.engine.graph import Handle
from fedfill.engine.payload import Payload, Tensors
from fedfill.engine.round import Round
from fedfill.engine.run import Run
from fedfill.storage.mailbox.listener import RefusalError
from fedfill.training.aggregation import blend
from fedfill.training.census import Census
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.tally import Tallies, Tally, sites_in, together

SERVED = "served"
MOST_MODELS = 3  # in a call, as each tells of the images that it is scored on
MOST_JUDGES = 50


class Models(Payload):
    """Several come in one request, so that all are scored on the very same images."""

    models: dict[str, Tensors]
    halfway: str | None = None  # a name for the mean of two, which is scored but need not travel
    detailed: bool = False  # whether the served one gets a census too, as a run's final model does
    temperature: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1  # of its scores there


class Scores(Payload):
    tallies: dict[str, Tally] = {}
    census: Tensors = {}

    def scored(self) -> int:
        return max((each.samples.seen for each in self.tallies.values()), default=0)

    def __add__(self, other: Self) -> Self:
        both = self.tallies.keys() & other.tallies.keys()
        sums = {name: Tally.total([self.tallies[name], other.tallies[name]]) for name in both}
        census = {
            name: self.census.get(name, 0) + other.census.get(name, 0)
            for name in sorted(self.census | other.census)
        }
        return self.but(tallies=self.tallies | other.tallies | sums, census=census)

    def of(self, model: str) -> Tally | None:
        return found if (found := self.tallies.get(model)) and found.samples.seen else None


def validate(client: Client, request: Models) -> Scores:
    models = dict(request.models)
    require_few(len(models) + bool(request.halfway))
    if request.halfway:
        first, second = (models[name] for name in sorted(models))
        models[request.halfway] = blend(first, second, 0.5)
    scores = Scores()
    for name, weights in models.items():
        model, detailed = (
            client.classifier.with_weights(weights),
            request.detailed and name == SERVED,
        )
        scores += scores_of(model, client.data.validation, name, detailed, request.temperature)
    return scores


def score_test_part(client: Client, request: Models) -> Scores:
    if not client.test:
        return Scores()
    model = client.classifier.with_weights(request.models[SERVED])
    return scores_of(model, client.test, SERVED, request.detailed, request.temperature)


def scores_of(
    model: Classifier, data: Dataset, name: str, detailed: bool, temperature: float = 1
) -> Scores:
    logits, objective = model.logits(data.pixels), model.objective
    census = Census.of(objective, logits / temperature, data.labels).tensors() if detailed else {}
    return Scores(tallies={name: objective.count(logits, data.labels)}, census=census)


VALIDATE = ClientOp("validate", validate, Models, Scores, (Reveals.SCORES,))
# At the end, on the part that each site keeps from every choice. A method's own must have its name.
TEST = ClientOp("test", score_test_part, Models, Scores, (Reveals.SCORES,))


def pooled(op: ClientOp[Models, Scores], name: str, only: bool = False) -> ClientOp[Models, Scores]:
    """One of those two, for a sum."""

    def zero(classifier: Classifier, _settings: object, request: Models) -> Scores:
        classes, exclusive = len(classifier.blueprint.classes), classifier.objective.exclusive
        names = filter(None, [*request.models, request.halfway])
        scores = Scores(tallies=dict.fromkeys(names, Tally.zero(classes, exclusive)))
        if not request.detailed:
            return scores
        return scores.but(census=Census.zero(classes, exclusive).tensors())

    def part(client: Client) -> Samples:
        held_back: Samples = client.data.validation
        return (client.test or held_back[np.arange(0)]) if op is TEST else held_back

    def gist(request: Models) -> tuple[str, Models]:
        return name, Models(models=request.models, halfway=request.halfway)

    return replace(op, name=name, summed=Summed(zero, part, gist=gist), secure_only=only)


# For the sites that tell no score of their own.
VALIDATE_POOLED = pooled(VALIDATE, "validate_in_a_sum", only=True)
TEST_POOLED = pooled(TEST, "test_in_a_sum", only=True)
OPERATIONS = (
    VALIDATE,
    TEST,
    VALIDATE_POOLED,
    TEST_POOLED,
    noised_scores.VALIDATE,
    noised_scores.TEST,
)


def require_few(models: int) -> None:
    if models > MOST_MODELS:
        raise RefusalError("policy", f"A call may have at most {MOST_MODELS} models scored.")


def sites_test(run: Run) -> bool:
    """Whether the run's test scores are to come from sites."""
    # A client that ever kept no part has trained this model, or its parent, on what is in it now.
    told = [run.folder.record().clients, *(each.holdings for each in run.folder.manifests())]
    parts = (held.test for holdings in told for held in holdings.values())
    return run.data.test is None and None not in parts


def testers(r: Round) -> list[str]:
    """The sites that tell the score on their own test part."""
    keepers = {name for name, held in r.run.folder.holdings().items() if held.test}
    return [n for n in r.run.transport.present() if n in keepers] if sites_test(r.run) else []


def is_all_noised(r: Round) -> bool:
    """Whether an ε leaves the run without any exact count."""
    tells = r.settings.sites.exchange and any(each.validation for each in r.holdings().values())
    return bool(r.settings.privacy.weights_epsilon) and not tells


def name_the_untested(run: Run, tested: Collection[str]) -> None:
    if tested and (others := sorted(run.folder.holdings().keys() - sites_in(tested))):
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


def gather(
    r: Round, models: Handle[Models | None], test: bool = False
) -> Handle[dict[str, Scores]]:
    """By each site that tells its own score, and in a secure run by the others `together`."""
    held, present = r.holdings(), r.run.transport.present()
    silent = [name for name in present if not (held[name].test if test else held[name].validation)]
    tellers = testers(r) if test else present
    replies = r.ask(TEST if test else VALIDATE, tellers, models)
    can_pool = r.run.secure and len(silent) > 1 and not r.settings.privacy.weights_epsilon
    total = r.total(TEST_POOLED if test else VALIDATE_POOLED, silent if can_pool else [], models)

    def by_site() -> dict[str, Scores]:
        pool = total.peek()
        return {**replies.peek(), **({together(pool.members): pool.value} if pool.value else {})}

    return Handle(by_site, [*replies.tasks, *total.tasks])


def score(r: Round, models: Handle[Models | None]) -> Handle[Tallies]:
    replies = gather(r, models)

    def tallies() -> Tallies:
        return by_model(replies.peek(), asked.models if (asked := models.peek()) else [SERVED])

    return Handle(tallies, replies.tasks)


def score_everywhere(r: Round, models: dict[str, Weights]) -> Tallies:
    return score(r, r.given(Models(models=models))).result()
