"""Going over the warm start's images again in every round, as far as validation data agrees.

A round's few clients pull the model towards their own classes. The server's steps on balanced
synthetic images pull it back, and the clients' held-back images say how much of that to keep.
"""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from pydantic import BaseModel
from torch import nn

from fedfill.engine import validation
from fedfill.engine.round import Round
from fedfill.engine.validation import Models, Scores
from fedfill.methods.best.settings import RehearsalSettings
from fedfill.methods.fedavg.messages import Broadcast, GlobalState
from fedfill.methods.gpt_fl.records import Warmed, first_details
from fedfill.methods.gpt_fl.settings import WarmStartSettings
from fedfill.runs.pool.generation import Generated
from fedfill.runs.pool.samples import SampleKey
from fedfill.training.aggregation import blend, find_fault
from fedfill.training.batches import seeded_dropout, set_training_mode
from fedfill.training.synthetic import BalancedSampler, fit_synthetic

AGGREGATED, HALFWAY, REHEARSED = "aggregated", "halfway", "rehearsed"
SHARES = {AGGREGATED: 0.0, HALFWAY: 0.5, REHEARSED: 1.0}  # a tie goes to the first
MOMENTUM = 0.9
CLIP_NORM = 2.0

JUDGE = validation.pooled(validation.VALIDATE, "judge")


class Rehearsed(BaseModel):
    """Its part of a manifest."""

    rehearsal_kept: float | None = None  # the share of the server's steps that validation chose


def fade(settings: RehearsalSettings, number: int) -> float:
    return 1 - (1 - settings.final_share) * min(1, (number - 1) / settings.fade_rounds)


def material(r: Round) -> Sequence[SampleKey]:
    """The pool, unless it has been found useless or has faded out."""
    is_first = r.number == r.run.folder.record().founded
    first = r.draft.details if is_first else first_details(r.run.folder)
    verdict = Warmed(warm_start=first.get("warm_start")).warm_start
    if not verdict or not verdict.used or not fade(r.settings.section(RehearsalSettings), r.age):
        return []
    return [*r.stock.pool, *Generated(**first).supply.drawn(r.number)]


def with_sample(r: Round, request: Broadcast) -> Broadcast:
    """A new one in each round, for clients to mix in."""
    own = r.settings.section(RehearsalSettings)
    if not own.client_images or not (pool := material(r)):
        return request
    pixels, labels = r.run.pool_pixels(pool)
    rows = np.random.default_rng(r.seed("deck")).permutation(len(pool))[: own.client_images]
    return request.but(
        synthetic={
            "pixels": torch.from_numpy(pixels[rows]),
            "labels": torch.from_numpy(labels[rows]),
        },
        synthetic_weight=own.client_weight * fade(own, r.age),
        synthetic_augmentation=r.settings.section(WarmStartSettings).augmentation,
    )


def rehearse(r: Round, state: GlobalState) -> Models | None:
    """The weights before and after, for the clients to score."""
    if r.draft.skipped or not (pool := material(r)):
        return None
    own, warm = r.settings.section(RehearsalSettings), r.settings.section(WarmStartSettings)
    model = r.run.classifier.with_weights(state.weights)
    sampler = BalancedSampler(*r.run.pool_pixels(pool), warm.augmentation, r.seed("rehearsal"))
    parameters, rate = list(model.network.parameters()), own.learning_rate * fade(own, r.age)

    def clip(*_: object) -> None:
        nn.utils.clip_grad_norm_(parameters, CLIP_NORM)

    (optimiser := torch.optim.SGD(parameters, rate, MOMENTUM)).register_step_pre_hook(clip)
    # BatchNorm keeps the statistics of the clients' real images.
    set_training_mode(model.network, warm.batch_size, freeze_norm=True)
    with seeded_dropout(model, sampler.seed):
        fit_synthetic(model, optimiser, islice(sampler.batches(model, warm.batch_size), own.steps))
    if find_fault(weights := model.weights(), state.weights):
        return None  # it diverged; the aggregate is still good
    return Models(models={AGGREGATED: state.weights, REHEARSED: weights}, halfway=HALFWAY)


def choose(
    r: Round, state: GlobalState, offered: Models | None, scores: Scores | None
) -> GlobalState:
    if not offered or not scores or not all(map(scores.of, SHARES)):
        return state
    own = scores.tallies
    share = SHARES[max(SHARES, key=lambda name: (not own[name].unanswered, own[name].accuracy))]
    r.draft.note(Rehearsed(rehearsal_kept=share))
    return state.but(weights=blend(state.weights, offered.models[REHEARSED], share))
