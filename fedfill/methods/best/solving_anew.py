"""Solving the head again, on the backbone that clients have trained.

A solved head leans on faint directions, which a few steps of SGD upset. So the trained model looks
worse for many rounds, although its features are better from the first ones on.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import add
from typing import cast

from fedfill.engine.client import AnyOp, Client, ClientOp
from fedfill.engine.graph import Handle
from fedfill.engine.round import Round, named
from fedfill.methods.best.training_on import PATIENCE
from fedfill.methods.fedavg.messages import GlobalState
from fedfill.methods.frozen.by_label import steps as label_steps
from fedfill.methods.frozen.client import SUM, sums_of
from fedfill.methods.frozen.discriminant import Discriminant
from fedfill.methods.frozen.noised_sums import Network
from fedfill.methods.frozen.records import Solution, latest
from fedfill.methods.frozen.sums import Sums


def sum_anew(client: Client, request: Network) -> Sums:
    return sums_of(client.classifier.with_weights(request.weights), client.countable())


# Its request and its answer change together, which `replace` cannot say in types.
SUM_ANEW: ClientOp[Network, Sums] = replace(
    cast(AnyOp, SUM), name="sum_anew", answer=sum_anew, request=Network
)


def serve(
    r: Round, before: Handle[GlobalState], trained: Handle[GlobalState]
) -> Handle[GlobalState]:
    """Solving takes a pass over all images, so it comes only as often as patience needs it."""
    every = min(PATIENCE, r.settings.stopping.patience or PATIENCE)
    if not latest(r.run.folder, "solution"):
        return trained
    if (r.number - r.run.start.first_round) % every and r.number < r.run.last_round:
        return r.step(keep_serving, before, trained)
    if r.settings.data.multi_label:
        return label_steps.solving_anew(r, trained)
    request = Handle(
        lambda: None if r.draft.skipped else Network(weights=trained.peek().weights), trained.tasks
    )
    if r.run.secure:
        return r.step(solve, trained, r.sum(SUM_ANEW, r.present, request))
    return r.step(solve, trained, r.step(pool, r.ask(SUM_ANEW, r.present, request)))


def keep_the_backbone(r: Round, before: GlobalState, solved: GlobalState) -> GlobalState:
    """A first head is solved on the published one. Any training goes on from a trained one."""
    model = r.run.classifier.with_weights(before.served)
    if r.draft.skipped or not model.backbone or model.backbone.is_as_published(model.network):
        return solved
    return solved.but(weights=before.weights, average=solved.served)


def keep_serving(r: Round, before: GlobalState, trained: GlobalState) -> GlobalState:
    return trained.but(average=before.served)


def pool(r: Round, replies: Mapping[str, Sums]) -> Sums | None:
    shape = r.run.classifier.linear_head()["weight"].shape
    sound = [each for each in replies.values() if not each.fault(*shape)]
    return reduce(add, sound) if sound else None


@named("solve anew")
def solve(r: Round, state: GlobalState, sums: Sums | None) -> GlobalState:
    """Clients go on from their own head. Validation data judges this one, as any round's."""
    was = Solution(**latest(r.run.folder, "solution"))
    if not sums or sums.fault(*sums.features.shape) or not sums.counts.all():
        return state
    head = Discriminant.of(sums).head(was.shrinkage, was.temperature)
    return state.but(average=r.run.classifier.with_weights(state.weights).with_head(head))
