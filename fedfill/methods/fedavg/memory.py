"""What a client keeps from one of its rounds to the next, and the server's total of it.

That is SCAFFOLD's control variate, FedDyn's linear term, or its own layers. The server says which
round's memory counted, so an update that was late, refused or retried leaves no trace.
"""

from collections.abc import Iterable

import torch

from fedfill.base import incidents
from fedfill.base.seeds import derive_seed
from fedfill.engine.client import Client
from fedfill.engine.payload import Payload, Tensors
from fedfill.methods.fedavg.messages import Broadcast, GlobalState, Update
from fedfill.settings.learning import TrainingSettings
from fedfill.storage.message import Message
from fedfill.storage.store import Store
from fedfill.training.batches import norm_tensors
from fedfill.training.classifier import Weights

FOLDER = "memory"


class Kept(Payload):
    own: Tensors = {}  # layers
    drift: Tensors = {}


def is_needed(settings: TrainingSettings) -> bool:
    return bool(settings.control or settings.dynamic or settings.own_layers != "none")


def announce(state: GlobalState, settings: TrainingSettings, parameters: list[str]) -> Broadcast:
    count = max(1, len(state.remembered))
    control = {
        name: state.drift.get(name, torch.zeros_like(state.weights[name])) / count
        for name in parameters
        if settings.control
    }
    rounds = {_alias(name): number for name, number in state.remembered.items()}
    return Broadcast(weights=state.weights, control=control, remembered=rounds)


def stored(state: Store, number: int | None) -> Kept | None:
    key = f"{FOLDER}/{number}.safetensors"
    return Kept.from_message(Message.read(state, key)) if number and state.exists(key) else None


class Memory:
    """A client's, during one call to train."""

    def __init__(self, client: Client, request: Broadcast) -> None:
        self._client, self._request, self._settings = client, request, client.settings.training
        self._round = request.remembered.get(_alias(client.name), 0)
        found = stored(client.state, self._round)
        self.lost = bool(self._round and not found)
        self.own, self._drift = (found.own, found.drift) if found else ({}, {})

    def correction(self) -> Weights:
        if self._settings.dynamic:
            return {name: -tensor for name, tensor in self._drift.items()}
        control, weight = self._request.control, self._settings.control
        return {name: weight * (control[name] - own) for name, own in self._drift.items() if weight}

    def keep(self, weights: Weights, mean_gradient: Weights) -> Weights:
        """Store the new memory, and return what the server must hear of it."""
        client, settings, drift = self._client, self._settings, mean_gradient
        if not is_needed(settings):
            return {}
        if settings.dynamic:
            names = client.classifier.parameter_names()
            drift = _plus(self._drift, _pull(settings, self._request.weights, weights, names))
        own = {"none": (), "norm": norm_tensors(client.classifier.network), "all": weights}
        kept = {name: weights[name] for name in own[settings.own_layers]}
        folder, name = client.state / FOLDER, f"{client.round}.safetensors"
        Kept(own=kept, drift=drift).to_message().write(folder, name)
        for older in set(folder.names()) - {name, f"{self._round}.safetensors"}:
            folder.discard(older)
        return {n: g - self._drift.get(n, 0) for n, g in mean_gradient.items()}


def change(
    settings: TrainingSettings, start: Weights, update: Update, parameters: list[str]
) -> Weights:
    """In the client's memory."""
    return (
        _pull(settings, start, update.weights, parameters) if settings.dynamic else update.control
    )


def absorb(
    state: GlobalState,
    updates: Iterable[tuple[str, Update]],
    settings: TrainingSettings,
    parameters: list[str],
    number: int,
) -> GlobalState:
    for client, update in updates:
        own = change(settings, state.weights, update, parameters)
        state = absorb_sum(state, [client], own, client if update.memory_lost else None, number)
        if not state.remembered:
            break
    return state


def absorb_sum(
    state: GlobalState, clients: Iterable[str], changes: Weights, lost_by: str | None, number: int
) -> GlobalState:
    """The total is of no use once a part of it is lost, so then all clients begin afresh."""
    if lost_by and state.drift:
        incidents.report(f"{lost_by} lacks its memory of earlier rounds, so all begin afresh.")
        return state.but(drift={}, remembered={})
    if lost_by:
        incidents.report(f"{lost_by} lacks its own layers of earlier rounds, and begins afresh.")
    remembered = state.remembered | dict.fromkeys(clients, number)
    return state.but(drift=_plus(state.drift, changes), remembered=remembered)


def dynamic_target(mean: Weights, state: GlobalState, alpha: float, clients: int) -> Weights:
    """FedDyn's next model."""
    return mean | {
        name: mean[name] - total / clients / alpha for name, total in state.drift.items()
    }


def _pull(settings: TrainingSettings, start: Weights, end: Weights, names: list[str]) -> Weights:
    return {name: settings.dynamic * (start[name] - end[name]) for name in names}


def _plus(total: Weights, change: Weights) -> Weights:
    return {name: total.get(name, 0) + tensor for name, tensor in change.items()}


def _alias(name: str) -> str:
    """All sites read the broadcast, which need not spell out who else takes part."""
    return str(derive_seed(0, "alias", name))
