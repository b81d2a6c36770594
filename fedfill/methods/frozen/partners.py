"""What each partner adds: the head is solved without each client in turn, and scored again.

Such a head, set against the whole one, shows much of that client's sums, as a repeated sum would.
So real sites are asked first. Under secure sums it does take one more sum, of all the others.
"""

from collections.abc import Mapping
from functools import partial
from typing import Protocol, TypeVar

import numpy as np
from torch.nn.functional import linear

from fedfill.base import incidents
from fedfill.data.dataset import Dataset
from fedfill.engine import validation
from fedfill.engine.client import Client, ClientOp, Request
from fedfill.engine.graph import Handle
from fedfill.engine.payload import Empty, Payload
from fedfill.engine.round import Round, named
from fedfill.engine.sums.summation import Total
from fedfill.engine.validation import MOST_MODELS, SERVED, Models
from fedfill.methods.fedavg.messages import GlobalState
from fedfill.methods.frozen.records import Partner, Solved
from fedfill.methods.frozen.settings import FrozenSettings
from fedfill.methods.frozen.steps import AnySums
from fedfill.methods.frozen.sums import Sums
from fedfill.training.classifier import Weights
from fedfill.training.tally import Tallies, Tally

MOST_UNASKED = 20  # clients, as each takes a solution of its own

Heads = dict[str, Weights]  # by the client that is left out
Kind = TypeVar("Kind", bound=Sums)


class Solver(Protocol[Kind]):
    """The sums of all clients, and the way in which the run's head followed from them."""

    @property
    def sums(self) -> Kind: ...

    def head_from(self, sums: Kind, /) -> Weights: ...


class Consent(Payload):
    repeats: bool


def tell_consent(client: Client, _: Empty) -> Consent:
    return Consent(repeats=client.member.repeatable)


CONSENT = ClientOp("tell_consent", tell_consent, Empty, Consent, reveals=())


def by_subtraction(
    r: Round,
    solved: Handle[GlobalState],
    solver: Handle[Solver[AnySums] | None],
    replies: Handle[Mapping[str, AnySums]],
) -> Handle[GlobalState]:
    if not _are_weighed(r):
        return solved
    return _weigh(r, solved, r.step(subtract_each, _members(r, solved), solver, replies))


def by_repeated_sums(
    r: Round,
    solved: Handle[GlobalState],
    solver: Handle[Solver[AnySums] | None],
    op: ClientOp[Request, AnySums],
    request: Request,
) -> Handle[GlobalState]:
    """One after the other, as a site is in one sum of a kind at a time."""
    if not _are_weighed(r):
        return solved
    members = _members(r, solved)
    heads = Handle(Heads, members.tasks)

    def asked(name: str) -> Request | None:
        return request if name in members.peek() else None

    def others(name: str) -> Total[AnySums]:
        return Total(members=[each for each in members.peek() if each != name])

    for name in r.cohort:
        wanted, among = Handle(partial(asked, name), heads.tasks), Handle(partial(others, name))
        rest = r.total(op, r.cohort, wanted, among=among)
        heads = r.step(leave_out, r.given(name), solver, rest, heads)
    return _weigh(r, solved, heads)


def _are_weighed(r: Round) -> bool:
    if (asked := r.settings.section(FrozenSettings).leave_out) != "auto":
        return asked
    is_free = not (r.settings.sites.exchange or r.run.secure)
    return is_free and 1 < len(r.cohort) <= MOST_UNASKED


def _members(r: Round, solved: Handle[GlobalState]) -> Handle[list[str]]:
    asked = r.cohort if r.settings.sites.exchange else []
    return r.step(count_consents, solved, r.ask(CONSENT, asked, r.given(Empty())))


def count_consents(r: Round, _solved: GlobalState, replies: Mapping[str, Consent]) -> list[str]:
    """Those to leave out: all or none, as the others' sums and the total give the last one's."""
    members = [name for name in r.cohort if name not in r.draft.excluded]
    if not Solved(**r.draft.details).solution:
        return []
    if len(members) < 2:
        incidents.report("What each client adds is not shown, as only one gave sums.")
        return []
    agreed = {name for name, own in replies.items() if own.repeats}
    if r.settings.sites.exchange and (unwilling := [n for n in members if n not in agreed]):
        incidents.report(
            "What each site adds is not shown, as that would expose the sums of"
            f" {', '.join(unwilling)}. It needs secure.repeats in every site's policy."
        )
        return []
    return members


@named("leave each out")
def subtract_each(
    r: Round, members: list[str], solver: Solver[AnySums] | None, replies: Mapping[str, AnySums]
) -> Heads:
    return {n: solver.head_from(solver.sums - replies[n]) for n in members} if solver else {}


def leave_out(
    r: Round, name: str, solver: Solver[AnySums] | None, rest: Total[AnySums], heads: Heads
) -> Heads:
    if not solver or not ((sums := rest.value) or rest.left_out):
        return heads  # it was not asked for
    if rest.left_out or not sums:
        why = "{} was left out: {}".format(*min(rest.left_out.items()))
    elif not sums.count or sums.fault(*sums.features.shape):
        why = "the others have too few samples, or their total is impossible"
    else:
        return heads | {name: solver.head_from(sums)}
    incidents.report(f"What {name} adds is not shown. In the sum without it, {why}.")
    return heads


def _weigh(r: Round, solved: Handle[GlobalState], heads: Handle[Heads]) -> Handle[GlobalState]:
    """On the test data, or else on what clients hold back. The state waits, and is the same."""
    if (test := r.run.data.test) is not None:
        return r.step(on_test_data, solved, heads, r.given(test))
    for start in range(0, len(r.cohort), size := MOST_MODELS - 1):
        some = r.given(r.cohort[start : start + size])
        scores = validation.score(r, r.step(offer_heads, solved, heads, some))
        solved = r.step(note_gains, solved, some, scores)
    return solved


@named("score without each")
def on_test_data(r: Round, solved: GlobalState, heads: Heads, test: Dataset) -> GlobalState:
    if not heads:
        return solved
    start = r.run.classifier
    features = start.features(test.pixels)
    domains = {str(name): test.domains == name for name in np.unique(test.domains)}

    def tallies(head: Weights) -> dict[str, Tally]:
        logits = linear(features, **head)
        return {
            n: start.objective.count(logits[own], test.labels[own]) for n, own in domains.items()
        }

    together = tallies(start.with_weights(solved.weights).linear_head())
    _note(r, {name: Partner.of(together, tallies(head)) for name, head in heads.items()})
    return solved


def offer_heads(r: Round, solved: GlobalState, heads: Heads, some: list[str]) -> Models | None:
    with_head = r.run.classifier.with_head
    models = {str(place): with_head(heads[n]) for place, n in enumerate(some) if n in heads}
    return Models(models={SERVED: solved.weights} | models) if models else None


@named("score without each")
def note_gains(r: Round, solved: GlobalState, some: list[str], scores: Tallies) -> GlobalState:
    without = {
        name: scores[key] for place, name in enumerate(some) if (key := str(place)) in scores
    }
    if scores[SERVED]:
        _note(r, {name: Partner.of(scores[SERVED], own) for name, own in without.items()})
    elif without:
        names = " or ".join(without)
        incidents.report(f"What {names} adds is not shown, as no site gave validation counts.")
    return solved


def _note(r: Round, partners: Mapping[str, Partner]) -> None:
    if solution := Solved(**r.draft.details).solution:
        solution.partners |= partners
        r.draft.note(Solved(solution=solution))
