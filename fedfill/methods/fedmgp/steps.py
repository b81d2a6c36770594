"""The server's side of a FedMGP round."""

from collections.abc import Mapping

from fedfill.base import incidents
from fedfill.engine import training_loss
from fedfill.engine.round import Round
from fedfill.engine.scoring import round_counts
from fedfill.engine.screening import screen
from fedfill.methods.fedmgp.records import Details, Examined, Prompts, Slots, State, Update
from fedfill.methods.fedmgp.settings import FedMgpSettings
from fedfill.training import robust
from fedfill.training.aggregation import find_fault
from fedfill.training.bounding import FAR, Gauge, shortened, wild_shares


def prompts_for(r: Round, client: str, state: State) -> Prompts:
    number = state.remembered.get(client, 0)
    return Prompts(initial=state.initial, slots=state.slots, remembered=number)


def aggregate(r: Round, state: State, updates: Mapping[str, Update]) -> State:
    """Average each slot of each modality, by the clients' sample counts."""
    count = r.settings.section(FedMgpSettings).slots
    first = {modality: groups[:count] for modality, groups in state.initial.items()}
    names = screen(r, updates, lambda u: find_fault(u.prompts, first) if u.count else "no images")
    usable = {name: updates[name] for name in names}
    values = len(usable) * sum(slots.numel() for slots in first.values())
    r.draft.note(Details(clients={**usable}, values_uploaded=values))
    r.draft.training_loss = training_loss.pooled((u.loss, u.count) for u in usable.values())
    if usable and count:
        start = state.slots or first
        sent = [(name, each.prompts, each.count) for name, each in usable.items()]
        wild = wild_shares(sent, [Gauge.of(start, start, FAR)])
        bounded = [(shortened(start, own, wild.get(name)), size) for name, own, size in sent]
        state = state.but(slots=robust.combine(bounded, start, r.settings.server))
    for name in (name for name, each in usable.items() if each.memory_lost):
        incidents.report(f"{name} had lost its own prompts, and began again from the first.")
    return state.but(remembered=state.remembered | dict.fromkeys(usable, r.number))


def slots_for(r: Round, client: str, state: State) -> Slots | None:
    """Only a client whose update counted writes the global prompts back."""
    return Slots(slots=state.slots) if state.remembered.get(client) == r.number else None


def score(r: Round, replies: Mapping[str, Examined]) -> None:
    """A round's accuracy is that of its clients' own prompts on the images that they hold back."""
    held_back = {name: own.held_back for name, own in replies.items() if own.scored()}
    r.draft.validation = round_counts(r.run, held_back)
