"""The server's side: add up the sums, and calibrate the head on clients' held-out scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Self

from fedfill.base import incidents
from fedfill.engine.graph import Handle
from fedfill.engine.round import Round, named
from fedfill.engine.screening import screen_total
from fedfill.engine.sums.summation import Total
from fedfill.methods.fedavg.messages import GlobalState
from fedfill.methods.frozen import partners
from fedfill.methods.frozen.by_label.client import CROSS_VALIDATE, CROSS_VALIDATE_IN_A_SUM, SUM
from fedfill.methods.frozen.by_label.messages import Features, Trial
from fedfill.methods.frozen.by_label.ridge import Ridge
from fedfill.methods.frozen.by_label.sums import Histograms, LabelSums
from fedfill.methods.frozen.records import Solution, Solved
from fedfill.methods.frozen.steps import NO_SCORES, added_up, to_those_in_it
from fedfill.training.classifier import Weights
from fedfill.training.objectives import THRESHOLDS


@dataclass(frozen=True)
class Calibrated:
    """The pooled sums, and the held-out scores by which a head from them is calibrated."""

    sums: LabelSums
    held_out: Histograms

    @classmethod
    def of(cls, trial: Trial, held_out: Histograms | None) -> Self:
        classes = len(trial.pooled.counts)
        if not held_out or not held_out.is_possible(classes, trial.count):
            held_out = Histograms.none(classes)
        return cls(trial.pooled, held_out)

    def head_from(self, sums: LabelSums) -> Weights:
        return Ridge.of(sums).solve(self.held_out).head


def solving_round(r: Round, state: Handle[GlobalState]) -> Handle[GlobalState]:
    if not r.run.secure:
        trial = r.step(pool, sums := r.ask(SUM, r.cohort, r.given(Features())))
        held_out = r.step(tally, r.ask_each(CROSS_VALIDATE, r.cohort, to_those_in_it, trial))
        solved = r.step(solve, state, trial, held_out)
        return partners.by_subtraction(r, solved, _solver(trial, held_out), sums)
    total = r.total(SUM, r.cohort, r.given(Features()))
    trial = r.step(pool_securely, total)
    held_out = _tried_securely(r, r.cohort, trial, total)
    solved, solver = r.step(solve, state, trial, held_out), _solver(trial, held_out)
    return partners.by_repeated_sums(r, solved, solver, SUM, Features())


def _solver(
    trial: Handle[Trial | None], held_out: Handle[Histograms | None]
) -> Handle[Calibrated | None]:
    def solver() -> Calibrated | None:
        return Calibrated.of(own, held_out.peek()) if (own := trial.peek()) else None

    return Handle(solver, [*trial.tasks, *held_out.tasks])


def solving_anew(r: Round, trained: Handle[GlobalState]) -> Handle[GlobalState]:
    """A head to serve on the backbone that clients have trained. They go on from their own."""
    request = Handle(
        lambda: None if r.draft.skipped else Features(weights=trained.peek().weights), trained.tasks
    )
    if r.run.secure:
        total = r.total(SUM, r.present, request)
        trial = r.step(offer_anew, trained, total)
        return r.step(solve_anew, trained, trial, _tried_securely(r, r.present, trial, total))
    total = r.step(pool_anew, r.ask(SUM, r.present, request))
    trial = r.step(offer_anew, trained, total)

    def to_members(_: Round, client: str, own: Trial | None) -> Trial | None:
        return own if client in total.peek().members else None

    replies = r.ask_each(CROSS_VALIDATE, r.present, to_members, trial)
    return r.step(solve_anew, trained, trial, r.step(tally, replies))


def _tried_securely(
    r: Round, clients: Sequence[str], trial: Handle[Trial | None], among: Handle[Total[LabelSums]]
) -> Handle[Histograms | None]:
    total = r.total(CROSS_VALIDATE_IN_A_SUM, clients, trial, among=among)
    return Handle(lambda: total.peek().value, total.tasks)


def pool(r: Round, replies: Mapping[str, LabelSums]) -> Trial | None:
    return Trial.of(sums, {}) if (sums := added_up(r, replies)) else None


@named("pool")
def pool_securely(r: Round, total: Total[LabelSums]) -> Trial | None:
    sums, held, fault = total.value, r.holdings(), None
    declared = sum(held[name].count for name in total.members)
    if sums and not sums.count:
        fault = "the sites have fewer than their least_count of images in all"
    elif sums and (sums.count > declared or sums.fault(*sums.features.shape)):
        fault = "the total is one that no images could give"
    return Trial.of(sums, {}) if screen_total(r, total, fault) and sums else None


@named("pool")
def pool_anew(r: Round, replies: Mapping[str, LabelSums]) -> Total[LabelSums]:
    shape = r.run.classifier.linear_head()["weight"].shape
    sound = {name: own for name, own in replies.items() if own.count and not own.fault(*shape)}
    return Total(reduce(add, sound.values()) if sound else None, list(sound))


@named("offer heads")
def offer_anew(r: Round, state: GlobalState, total: Total[LabelSums]) -> Trial | None:
    if not (sums := total.value) or sums.fault(*sums.features.shape) or not sums.counts.all():
        return None
    return Trial.of(sums, state.weights)


def tally(r: Round, replies: Mapping[str, Histograms]) -> Histograms | None:
    held, believed = r.holdings(), []
    for name, own in replies.items():
        if own.is_possible(len(r.run.data.classes), held[name].count):
            believed.append(own)
        elif own.counts.numel():
            incidents.report(f"{name}'s cross-validation is impossible, and was discarded.")
    return reduce(add, believed) if believed else None


def solve(
    r: Round, state: GlobalState, trial: Trial | None, held_out: Histograms | None
) -> GlobalState:
    if not trial:
        return state
    (shrinkage, weights), held = _solved(r, trial, held_out), r.holdings()
    by_class = dict(zip(r.run.data.classes.names, trial.pooled.counts.tolist(), strict=True))
    offered = (held[name].train for name in r.cohort if name not in r.draft.excluded)
    gaps = (abs(sum(own) - n) for n, *own in zip(by_class.values(), *offered, strict=True))
    solution = Solution(
        by_class=by_class, withheld=sum(gaps), shrinkage=shrinkage, temperature=1, by_client={}
    )
    r.draft.note(Solved(solution=solution))
    return GlobalState(weights=weights, updates=1)


def solve_anew(
    r: Round, state: GlobalState, trial: Trial | None, held_out: Histograms | None
) -> GlobalState:
    return state.but(average=_solved(r, trial, held_out)[1]) if trial else state


def _solved(r: Round, trial: Trial, held_out: Histograms | None) -> tuple[float, Weights]:
    """The shrinkage, and the model."""
    model, believed = r.run.classifier, Calibrated.of(trial, held_out).held_out
    if believed is not held_out:
        incidents.report(NO_SCORES)
    shrinkage, head, thresholds = trial.ridge.solve(believed)
    trained = model.with_weights(trial.weights) if trial.weights else model
    return shrinkage, trained.with_head(head) | {THRESHOLDS: thresholds}
