"""The server's side: screen the updates, average them, and keep a moving average over rounds."""

from collections.abc import Collection, Iterator, Mapping
from statistics import fmean

import torch

from fedfill.base.hardware import use_threads
from fedfill.engine import training_loss
from fedfill.engine.round import Round
from fedfill.engine.screening import screen
from fedfill.methods.fedavg import memory
from fedfill.methods.fedavg.messages import GlobalState, Update, as_control
from fedfill.settings.learning import TrainingSettings
from fedfill.training import aggregation, robust
from fedfill.training.bounding import FAR, NEAR, Gauge, shortened, wild_shares
from fedfill.training.classifier import Weights
from fedfill.training.objectives import THRESHOLDS, prior_odds

SMALL_MODEL = 1_000_000  # weights, below which sharing a sum among threads costs more than it saves


def set_thresholds(r: Round, state: GlobalState) -> GlobalState:
    """Before the first step: a label is to be named where it is likelier than in any sample."""
    if state.updates or state.weights[THRESHOLDS].any() or not (held := r.holdings().values()):
        return state
    have = torch.tensor([each.train for each in held]).sum(0)
    odds = prior_odds(have, max(sum(each.count for each in held), int(have.max())))
    return state.but(weights=state.weights | {THRESHOLDS: odds})


def usable(r: Round, updates: Mapping[str, Update]) -> list[str]:
    expected = dict(r.run.classifier.network.state_dict())
    if r.settings.training.control:
        expected |= as_control({n: expected[n] for n in r.run.classifier.parameter_names()})

    def fault(update: Update) -> str | None:
        if update.count < 1:
            return "its privacy budget is spent" if update.privacy else "no images"
        return aggregation.find_fault(update.all_tensors(), expected)

    return screen(r, updates, fault)


def aggregate(r: Round, state: GlobalState, updates: Mapping[str, Update]) -> GlobalState:
    settings, names = r.settings, r.run.classifier.parameter_names()
    if sum(each.numel() for each in r.run.classifier.network.parameters()) < SMALL_MODEL:
        use_threads(1)
    for name, update in updates.items():
        r.draft.note_privacy(name, update.privacy)
    if not (clients := usable(r, updates)):
        return state
    sent = ((name, (update := updates[name]).all_tensors(), update.count) for name in clients)
    wild = wild_shares(sent, _gauges(state.weights, names, settings.training))

    def bounded() -> Iterator[tuple[Weights, int]]:
        for name in clients:
            update = updates[name]
            yield shortened(state.weights, update.weights, wild.get(name)), update.count

    models = (weights for weights, _ in bounded())
    r.draft.diversity = aggregation.gradient_diversity(models, state.weights, names)
    told = ((u.synthetic_share, u.loss, u.count) for u in map(updates.__getitem__, clients))
    shares, losses, counts = zip(*told, strict=True)
    r.draft.synthetic_share = fmean(shares, counts)
    r.draft.training_loss = training_loss.pooled(zip(losses, counts, strict=True))
    mean = robust.combine(bounded(), state.weights, settings.server)
    if memory.is_needed(settings.training):
        # A wild update leaves no memory, so its client goes on from that of its last sound one.
        sound = ((name, updates[name]) for name in clients if name not in wild)
        state = memory.absorb(state, sound, settings.training, names, r.number)
    return advance(r, state, mean, names)


def advance(r: Round, state: GlobalState, mean: Weights, names: list[str]) -> GlobalState:
    """From the mean of the clients' weights, of which those are parameters."""
    settings = r.settings
    if alpha := settings.training.dynamic:
        everyone = len({*r.run.transport.present(), *state.remembered})
        mean = memory.dynamic_target(mean, state, alpha, everyone)
    weights, moments = aggregation.server_step(
        state.weights, mean, names, state.moments, settings.server
    )
    return state.but(weights=weights, moments=moments, updates=state.updates + 1)


def smooth(r: Round, state: GlobalState) -> GlobalState:
    if r.draft.skipped:
        return state
    decay = r.settings.tuning.average_decay
    return state.but(
        average=aggregation.moving_average(state.served, state.weights, decay, state.updates)
    )


def _gauges(start: Weights, parameters: Collection[str], training: TrainingSettings) -> list[Gauge]:
    learned = Gauge.of(start, parameters, NEAR if training.own_layers == "none" else FAR)
    gauges, floats = [learned], {name for name in start if start[name].is_floating_point()}
    if statistics := sorted(floats.difference(parameters)):
        gauges.append(Gauge.of(start, statistics, FAR))
    if training.control:
        # A control variate is a gradient, and counts by how far one batch of it moves the weights.
        room = learned.room * (1 - training.momentum) / training.learning_rate
        names = list(as_control({name: start[name] for name in parameters}))
        gauges.append(Gauge(names, torch.zeros(()), room, cumulative=False))
    return gauges
