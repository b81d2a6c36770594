"""A round under secure sums: each client checks and weighs its step, and the server the total."""

from dataclasses import replace

import torch

from fedfill.base import incidents
from fedfill.engine.client import Client, ClientOp, Summed
from fedfill.engine.payload import Count, Counted, Tensors
from fedfill.engine.round import Round, named
from fedfill.engine.screening import screen_total
from fedfill.engine.sums.summation import Total
from fedfill.engine.training_loss import MOST_LOSS
from fedfill.methods.fedavg import memory, steps
from fedfill.methods.fedavg.messages import Broadcast, GlobalState, Update
from fedfill.secure.objections import ObjectionError
from fedfill.settings import Settings
from fedfill.training.aggregation import find_fault
from fedfill.training.bounding import FAR, NEAR, Gauge
from fedfill.training.classifier import Classifier, Weights

ROUNDING = 1.001


class Contribution(Counted):
    weight: float
    step: Tensors  # from the global model, times that weight
    drift: Tensors  # the change in its memory
    synthetic: float  # its count, times the synthetic share
    measured: Count  # its count, if it tells its loss
    loss: float  # times that
    memory_lost: Count
    clipped: Count


def contributing(train: ClientOp[Broadcast, Update]) -> ClientOp[Broadcast, Contribution]:
    """The operation that takes the place of `train`."""

    def contribute(client: Client, request: Broadcast) -> Contribution:
        if not (update := train.answer(client, request)).count:
            raise ObjectionError("budget" if update.privacy else "nothing")
        if find_fault(update.weights, start := request.weights):
            raise ObjectionError("unsound")
        names = client.classifier.parameter_names()
        kept = min(
            each.room / max(each.room, each.length(update.weights))
            for each in _gauges(start, names)
        )
        weight = float(min(update.count, request.max_count or update.count) ** request.power)
        return Contribution(
            count=update.count,
            weight=weight,
            step={
                n: (update.weights[n].double() - start[n]) * (kept * weight) for n in _floats(start)
            },
            drift=memory.change(client.settings.training, start, update, names),
            synthetic=update.count * float(update.synthetic_share),
            measured=0 if update.loss is None else update.count,
            loss=update.count * (update.loss or 0.0),
            memory_lost=int(update.memory_lost),
            clipped=int(kept < 1),
        )

    summed = Summed(_zero, afresh=True)
    own = {"answer": contribute, "reply": Contribution, "together": None, "summed": summed}
    return replace(train, **own, secure_only=True)  # type: ignore[arg-type, return-value]


@named("aggregate")
def aggregate(r: Round, state: GlobalState, total: Total[Contribution]) -> GlobalState:
    start, names, summed = state.weights, r.run.classifier.parameter_names(), total.value
    if not summed or not summed.weight > 0:
        screen_total(r, total, "the total has no weight")
        return state
    mean = start | {n: (start[n] + t / summed.weight).to(start[n]) for n, t in summed.step.items()}
    if not screen_total(r, total, _fault(r, total, mean, start)):
        return state
    if summed.clipped:
        incidents.report(f"{summed.clipped} of the clients had a wild update, and clipped it.")
    r.draft.synthetic_share = min(max(summed.synthetic / max(1, summed.count), 0), 1)
    if summed.measured and 0 <= (loss := summed.loss / summed.measured) <= MOST_LOSS:
        r.draft.training_loss = loss
    if memory.is_needed(r.settings.training):
        who = "A client" if summed.memory_lost else None
        state = memory.absorb_sum(state, total.members, summed.drift, who, r.number)
    return steps.advance(r, state, mean, names)


def _fault(r: Round, total: Total[Contribution], mean: Weights, start: Weights) -> str | None:
    """What no clients that kept to the rules could have sent."""
    summed = total.value
    assert summed
    given = (each.pool.delivered for each in r.run.folder.manifests())
    delivered = sum(len(each.get(name, ())) for each in given for name in total.members)
    if not summed.weight <= ROUNDING * summed.count or summed.count > total.samples + delivered:
        return "the total claims more images than its sites declared"
    gauges = _gauges(start, r.run.classifier.parameter_names())
    if any(each.length(mean) > ROUNDING * each.room for each in gauges):
        return "the total is wild, so a site did not clip its update"
    return (fault := find_fault(mean, start)) and f"in the total, {fault}"


def _gauges(start: Weights, parameters: list[str]) -> list[Gauge]:
    """With no other update to compare it with, only a step far longer than the weights is wild."""
    statistics = [name for name in _floats(start) if name not in parameters]
    learned = Gauge.of(start, parameters, FAR)
    return [learned, Gauge.of(start, statistics, FAR * FAR / NEAR)] if statistics else [learned]


def _floats(weights: Weights) -> list[str]:
    """The others count BatchNorm's steps, which nothing reads."""
    return [name for name, each in weights.items() if each.is_floating_point()]


def _zero(classifier: Classifier, settings: Settings, request: Broadcast) -> Contribution:
    def zeros(names: list[str], kind: torch.dtype) -> Weights:
        return {n: torch.zeros((), dtype=kind).expand_as(request.weights[n]) for n in names}

    drifts = settings.training.control or settings.training.dynamic
    return Contribution(
        step=zeros(_floats(request.weights), torch.float64),
        drift=zeros(classifier.parameter_names() if drifts else [], torch.float32),
        **dict.fromkeys(("count", "measured", "memory_lost", "clipped"), 0),
        **dict.fromkeys(("weight", "synthetic", "loss"), 0),
    )
