"""Going over the warm start's images again in every round, as far as validation data agrees.

A round's few clients pull the model towards their own classes. The server's steps on balanced
synthetic images pull it back, and the clients' held-back images say how much of that to keep.
"""

from dataclasses import replace

import numpy as np
import torch

from fedfill.federation.round import Mail, Round
from fedfill.methods import validation, warm_start
from fedfill.methods.generation.records import Details, Update
from fedfill.methods.global_state import Candidate, GlobalState
from fedfill.pool.members import Member
from fedfill.settings.learning import RehearsalSettings
from fedfill.storage.message import Message, as_part
from fedfill.training import synthetic
from fedfill.training.aggregation import blend, find_fault
from fedfill.training.tally import Tally

AGGREGATED, HALFWAY, REHEARSED = "aggregated", "halfway", "rehearsed"
SHARES = {AGGREGATED: 0.0, HALFWAY: 0.5, REHEARSED: 1.0}  # a tie goes to the first


def fade(settings: RehearsalSettings, number: int) -> float:
    return 1 - (1 - settings.final_share) * min(1, (number - 1) / settings.fade_rounds)


def material(at: Round) -> list[Member]:
    """The pool, unless it has been found useless or has faded out."""
    settings = at.run.settings
    if not settings.rehearses or not fade(settings.rehearsal, at.number):
        return []
    first = at.load(warm_start.UPDATE, Update) if at.number == 1 else None
    verdict = (first.details if first else Details.of(at.run.folder, 1)).warm_start
    if not verdict or not verdict.used:
        return []
    return first.pool if first else at.stock().pool


def for_clients(at: Round) -> Message:
    """A new sample in each round, which goes out with the model."""
    settings = at.run.settings.rehearsal
    if not settings.client_images or not (pool := material(at)):
        return Message()
    pixels, labels = at.run.pool_pixels(pool)
    rows = np.random.default_rng(at.seed("deck")).permutation(len(pool))[: settings.client_images]
    tensors = {"pixels": torch.from_numpy(pixels[rows]), "labels": torch.from_numpy(labels[rows])}
    weight = settings.client_weight * fade(settings, at.number)
    return Message(as_part("deck", tensors), {"deck_weight": weight})


def rehearse(at: Round, candidate_key: str) -> str | None:
    """The key of the rehearsed weights, which the clients are offered to score."""
    run, candidate = at.run, at.load(candidate_key, Candidate)
    if candidate.skipped or not (pool := material(at)):
        return None
    with at.step("rehearse"):
        settings, state = run.settings.rehearsal, GlobalState.from_message(at.read(candidate.state))
        classifier = run.classifier.with_weights(state.weights)
        deck = synthetic.Deck(*run.pool_pixels(pool), run.settings.warm_start, at.seed("rehearsal"))
        rate = settings.learning_rate * fade(settings, at.number)
        synthetic.rehearse(classifier, deck, settings.steps, rate)
        if find_fault(weights := classifier.weights(), state.weights):
            return None  # it diverged; the aggregate is still good
        models = {AGGREGATED: state.weights, REHEARSED: weights}
        validation.offer(at, models, validation.JUDGE, halfway=HALFWAY)
        return at.post(REHEARSED, Message(weights))


def choose(at: Round, candidate_key: str, rehearsed_key: str | None, replies: Mail) -> str:
    tallies = validation.collect(at, replies, list(SHARES))
    if rehearsed_key is None or not tallies[AGGREGATED]:
        return candidate_key
    share = SHARES[max(SHARES, key=lambda name: Tally.total(tallies[name].values()).accuracy)]
    candidate = at.load(candidate_key, Candidate)
    state = GlobalState.from_message(at.read(candidate.state))
    weights = blend(state.weights, at.read(rehearsed_key).tensors, share)
    candidate.state = at.post("chosen", replace(state, weights=weights).to_message())
    candidate.details["rehearsal_kept"] = share
    return at.save("chosen", candidate)
