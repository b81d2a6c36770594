"""Federated averaging (McMahan et al., 2017), the base of every recipe."""

from dataclasses import replace
from statistics import fmean
from typing import Annotated

import torch
from pydantic import BaseModel, Field

from fedfill.federation import inbox
from fedfill.federation.client import Client
from fedfill.federation.round import Mail, Outcome, Round
from fedfill.hardware import ALL_THREADS, least_busy
from fedfill.methods import bounding, memory, rehearsal, screening, validation
from fedfill.methods.global_state import Candidate, GlobalState
from fedfill.methods.validation import SERVED
from fedfill.privacy.accounting import epsilon_of, pay_for_a_round
from fedfill.privacy.descent import train_privately
from fedfill.storage.message import Message, as_part
from fedfill.storage.records import Guarantee, share_right
from fedfill.storage.run_folder import CHECKPOINT_FILE
from fedfill.training import aggregation, metrics, robust
from fedfill.training.local import Guidance, train_locally
from fedfill.training.synthetic import Deck

SMALL_MODEL = 1_000_000  # weights, below which sharing a sum among threads costs more than it saves


class Trained(BaseModel):
    count: Annotated[int, Field(ge=0, le=10**9, strict=True)]
    synthetic_share: Annotated[float, Field(ge=0, le=1)] = 0  # of the images that it trained on
    memory_lost: bool = False
    privacy: Guarantee = {}


def train(client: Client, request: Message) -> Message:
    with least_busy(client.classifier.device) as device:
        return _train(client, request, device)


def _train(client: Client, request: Message, device: torch.device) -> Message:
    pixels, labels = inbox.training_images(client, request.fields["withdrawn"])
    if not len(labels):
        return Message(fields={"count": 0})
    settings, recalled, deck = client.settings, memory.Memory(client, request), None
    if drawn := request.part("deck"):
        images = drawn["pixels"].numpy(), drawn["labels"].numpy()
        deck = Deck(*images, settings.warm_start, client.seed("deck"))
    weight = float(request.fields.get("deck_weight", 0))
    classifier = client.classifier.with_weights(request.part() | recalled.own, device)
    guidance, privacy = Guidance(client.round, recalled.correction(), deck, weight), Guarantee()
    if epsilon := settings.privacy.weights_epsilon:
        steps, delta = pay_for_a_round(client.books, settings, epsilon), settings.privacy.delta
        privacy = {"weights": epsilon_of(client.books.steps(), delta), "delta": delta}
        if steps is None:
            return Message(fields=Trained(count=0, privacy=privacy).model_dump())
        mean_gradient = train_privately(classifier, pixels, labels, settings, steps, guidance)
    else:
        training, tuning, seed = settings.training, settings.tuning, client.seed("training")
        mean_gradient = train_locally(classifier, pixels, labels, training, tuning, seed, guidance)
    weights = classifier.weights()
    reply = Trained(
        count=len(labels),
        synthetic_share=1 - len(client.data.train) / len(labels) / (2 if deck else 1),
        memory_lost=recalled.lost,
        privacy=privacy,
    )
    return Message(
        weights | recalled.keep(weights, mean_gradient), reply.model_dump(exclude_defaults=True)
    )


def broadcast(at: Round) -> str:
    run, state = at.run, GlobalState.from_message(at.previous_state())
    recall = memory.announce(state, run.settings.training, run.classifier.parameter_names())
    deck, fields = rehearsal.for_clients(at), {"withdrawn": at.stock().withdrawn}
    tensors = state.weights | recall.tensors | deck.tensors
    return at.publish("global", Message(tensors, fields | recall.fields | deck.fields))


def screen(at: Round, updates: Mail) -> screening.Screened:
    expected, parameters = (
        dict(at.run.classifier.network.state_dict()),
        at.run.classifier.parameter_names(),
    )
    if at.run.settings.training.control:
        expected |= as_part(memory.CONTROL, {name: expected[name] for name in parameters})
    return screening.screen(at, updates, expected)


def aggregate(at: Round, updates: Mail) -> str:
    size = sum(each.numel() for each in at.run.classifier.network.parameters())
    with at.step("aggregate", 1 if size < SMALL_MODEL else ALL_THREADS):
        run, state = at.run, GlobalState.from_message(at.previous_state())
        sent = {name: Trained(**at.read(key).fields) for name, key in updates.items()}
        for name, reply in sent.items():
            at.note_privacy(name, reply.privacy)
        usable, excluded = screen(at, updates)
        candidate = Candidate(state="", excluded=excluded, skipped=not usable)
        if usable:
            names = run.classifier.parameter_names()
            gauges = bounding.model_gauges(state.weights, names, run.settings.training)
            wild = bounding.shorten_wild(at, usable, state.weights, gauges)
            weights = (at.read(key).part() for key in (usable | wild).values())
            candidate.diversity = aggregation.gradient_diversity(weights, state.weights, names)
            replies = [sent[name] for name in usable]
            shares, counts = zip(
                *((each.synthetic_share, each.count) for each in replies), strict=True
            )
            candidate.synthetic_share = fmean(shares, counts)
            state = _advance(at, state, usable, wild)
        candidate.state = at.post("aggregated", state.to_message())
        return at.save("aggregated", candidate)


def evaluate(at: Round, candidate_key: str) -> str:
    """Bring the moving average up to date, write the checkpoint and test what it would export."""
    with at.step("evaluate"):
        run, candidate = at.run, at.load(candidate_key, Candidate)
        state = GlobalState.from_message(at.read(candidate.state))
        if not run.settings.tuning.enabled:
            state = replace(state, average={})  # a fork may have inherited one
        elif not candidate.skipped:
            decay = run.settings.tuning.average_decay
            average = aggregation.moving_average(state.served, state.weights, decay, state.updates)
            state = replace(state, average=average)
        state.to_message().write(at.files, CHECKPOINT_FILE)
        if validation.each_round(run):
            validation.offer(at, {SERVED: state.served})
        test, served = run.data.test, run.classifier.with_weights(state.served)
        accuracy = None if test is None else metrics.tally_on_all_cores(served, test).accuracy
        outcome = Outcome(**candidate.model_dump(exclude={"state"}), accuracy=accuracy)
        return at.save("outcome", outcome)


def with_validation(at: Round, outcome_key: str, replies: Mail) -> Outcome:
    outcome = at.load(outcome_key, Outcome)
    tallies = validation.collect(at, replies, [SERVED])[SERVED]
    outcome.validation = {name: tally.counts for name, tally in tallies.items()}
    if outcome.accuracy is None:
        outcome.accuracy = share_right(outcome.validation.values())
    return outcome


def _advance(at: Round, state: GlobalState, usable: Mail, wild: Mail) -> GlobalState:
    """A wild update leaves no memory, so its client goes on from that of its last sound one."""
    settings, names = at.run.settings, at.run.classifier.parameter_names()
    updates = ((u.part(), u.fields["count"]) for u in map(at.read, (usable | wild).values()))
    mean = robust.combine(updates, state.weights, settings.server)
    if memory.is_needed(settings.training):
        named = ((name, at.read(key)) for name, key in usable.items() if name not in wild)
        state = memory.absorb(state, named, settings.training, names, at.number)
    if alpha := settings.training.dynamic:
        clients = len({*at.run.transport.present(), *state.remembered})
        mean = memory.dynamic_target(mean, state, alpha, clients)
    weights, moments = aggregation.server_step(
        state.weights, mean, names, state.moments, settings.server
    )
    return replace(state, weights=weights, moments=moments, updates=state.updates + 1)
