"""Federated averaging (McMahan et al., 2017), which is also the base of Flick."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from fedfill.federation import inbox
from fedfill.federation.client import Client
from fedfill.federation.round import Mail, Outcome, Round
from fedfill.federation.run import Method, Run
from fedfill.methods.global_state import GlobalState
from fedfill.storage.message import Message
from fedfill.storage.run_folder import CHECKPOINT_FILE, MODEL_FOLDER
from fedfill.training import aggregation, metrics
from fedfill.training.classifier import Weights
from fedfill.training.export import save_model
from fedfill.training.local import train_locally


class Candidate(BaseModel):
    """The round's new global state, before it is evaluated and committed."""

    state: str
    excluded: dict[str, str]
    skipped: bool


def train(client: Client, request: Message) -> Message:
    pixels, labels = inbox.training_images(client, request.fields["withdrawn"])
    if not len(labels):
        return Message(fields={"count": 0})
    classifier = client.classifier.with_weights(request.tensors)
    settings = client.settings
    train_locally(
        classifier, pixels, labels, settings.training, settings.tuning, client.seed("training")
    )
    return Message(classifier.weights(), {"count": len(labels)})


def validate(client: Client, request: Message) -> Message:
    """Only counts leave the client."""
    held_back = client.data.validation
    correct = metrics.count_correct(client.classifier.with_weights(request.tensors), held_back)
    return Message(fields={"correct": correct, "count": len(held_back)})


def broadcast(at: Round) -> str:
    weights = GlobalState.from_message(at.previous_state()).weights
    return at.post("global", Message(weights, {"withdrawn": at.stock().withdrawn}))


def screen(at: Round, updates: Mail) -> tuple[Mail, dict[str, str]]:
    """The usable updates in client order, and why each of the others is not."""
    expected = at.run.classifier.weights()
    usable, excluded = {}, {}
    for name, key in sorted(updates.items()):
        update = at.read(key)
        empty = update.fields["count"] < 1
        if fault := "no images" if empty else aggregation.find_fault(update.tensors, expected):
            excluded[name] = fault
        else:
            usable[name] = key
    return usable, excluded


def aggregate(at: Round, updates: Mail) -> str:
    with at.step("aggregate"):
        state = GlobalState.from_message(at.previous_state())
        usable, excluded = screen(at, updates)
        if usable:
            weights, moments = aggregation.server_step(
                state.weights,
                aggregation.weighted_mean(_counted(at, usable)),
                [name for name, _ in at.run.classifier.network.named_parameters()],
                state.moments,
                at.run.settings.server,
            )
            state = replace(state, weights=weights, moments=moments, updates=state.updates + 1)
        key = at.post("aggregated", state.to_message())
        return at.save("aggregated", Candidate(state=key, excluded=excluded, skipped=not usable))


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
        correct = metrics.count_correct(run.classifier.with_weights(state.served), run.data.test)
        accuracy = correct / len(run.data.test)
        outcome = Outcome(excluded=candidate.excluded, skipped=candidate.skipped, accuracy=accuracy)
        return at.save("outcome", outcome)


def export(run: Run, checkpoint: Message) -> dict[str, Any]:
    weights = GlobalState.from_message(checkpoint).served
    classifier = run.classifier.with_weights(weights)
    save_model(classifier, run.folder / MODEL_FOLDER)
    evaluation = metrics.evaluate(classifier, run.data.test)
    return evaluation.model_dump() | {"validation_accuracy": _validation_accuracy(run, weights)}


def _validation_accuracy(run: Run, weights: Weights) -> float | None:
    at = Round(run.folder.url, run.folder.rounds_done())
    request = at.post("final", Message(weights))
    replies = at.call("validate", dict.fromkeys(run.data.clients, request))
    counts = [at.read(key).fields for key in replies.values()]
    at.files.remove("scratch")
    total = sum(each["count"] for each in counts)
    return sum(each["correct"] for each in counts) / total if total else None


def _counted(at: Round, updates: Mail) -> Iterator[tuple[Weights, int]]:
    for key in updates.values():
        update = at.read(key)
        yield update.tensors, update.fields["count"]


FEDAVG = Method(
    operations={"train": train, "validate": validate},
    prepare=lambda run: {},
    initial_state=lambda run: GlobalState(run.classifier.weights()).to_message(),
    export=export,
    ignores=frozenset({"flick", "captioner", "prompts", "embedder", "generator", "budget"}),
)
