"""The server's side of a FedMGP round."""

from dataclasses import replace

from fedfill import incidents
from fedfill.federation.round import Mail, Outcome, Round
from fedfill.methods.bounding import FAR, Gauge, shorten_wild
from fedfill.methods.fedmgp.records import ADOPT, SLOTS, TRAIN, Details, Examined, State, Trained
from fedfill.methods.screening import screen
from fedfill.storage.message import Message, as_part
from fedfill.storage.records import PoolChange, share_right
from fedfill.storage.run_folder import CHECKPOINT_FILE
from fedfill.storage.slugs import slug
from fedfill.training import robust

AGGREGATED = "aggregated"


def ask_to_train(at: Round, clients: list[str]) -> Mail:
    state = State.from_message(at.previous_state())
    return at.call(TRAIN, {n: at.post(f"slots/{slug(n)}", state.for_client(n)) for n in clients})


def aggregate(at: Round, updates: Mail) -> str:
    """Average each slot of each modality, by the clients' sample counts."""
    with at.step("aggregate"):
        settings, state = at.run.settings, State.from_message(at.previous_state())
        first = {name: groups[: settings.fedmgp.slots] for name, groups in state.initial.items()}
        usable, excluded = screen(at, updates, first)
        details = Details(clients={n: Trained(**at.read(key).fields) for n, key in usable.items()})
        details.values_uploaded = len(usable) * sum(slots.numel() for slots in first.values())
        if usable and settings.fedmgp.slots:
            start = state.slots or first
            bounded = usable | shorten_wild(at, usable, start, [Gauge.of(start, start, FAR)])
            sent = [
                (at.read(bounded[n]).tensors, each.count) for n, each in details.clients.items()
            ]
            state = replace(state, slots=robust.combine(sent, start, settings.server))
        for name in (name for name, each in details.clients.items() if each.memory_lost):
            incidents.report(f"{name} had lost its own prompts, and began again from the first.")
        state = replace(state, remembered=state.remembered | dict.fromkeys(usable, at.number))
        state.to_message().write(at.files, CHECKPOINT_FILE)
        at.publish(AGGREGATED, Message(as_part(SLOTS, state.slots)))
        outcome = Outcome(
            excluded=excluded, skipped=not usable, accuracy=None, details=details.model_dump()
        )
        return at.save("outcome", outcome)


def write_back(at: Round, clients: list[str], outcome_key: str) -> Mail:
    counted = at.load(outcome_key, Outcome).details["clients"]
    return at.call(ADOPT, {name: at.published(AGGREGATED) for name in clients if name in counted})


def commit(at: Round, outcome_key: str, replies: Mail) -> None:
    """A round's accuracy is that of its clients' own prompts on the images that they hold back."""
    outcome = at.load(outcome_key, Outcome)
    counts = {n: Examined(**at.read(key).fields).held_back.counts for n, key in replies.items()}
    outcome.validation = {name: each for name, each in sorted(counts.items()) if each[1]}
    outcome.accuracy = share_right(outcome.validation.values())
    at.commit(outcome, PoolChange(), {})
