"""The warm start: prompts, images, training on them, and the clients' word on the result."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import torch

from fedfill.base import incidents
from fedfill.base.progress import track
from fedfill.engine import validation
from fedfill.engine.generation import captions, supply
from fedfill.engine.generation.captions import Summary
from fedfill.engine.graph import Handle
from fedfill.engine.payload import Empty
from fedfill.engine.round import Round, named
from fedfill.engine.validation import Models, Scores
from fedfill.methods import gpt_fl
from fedfill.methods.fedavg.messages import GlobalState
from fedfill.methods.frozen.discriminant import Discriminant
from fedfill.methods.frozen.sums import Sums
from fedfill.methods.gpt_fl.records import Warmed, WarmStart
from fedfill.methods.gpt_fl.settings import WarmStartSettings
from fedfill.runs.pool.generation import Script
from fedfill.runs.pool.samples import SampleKey
from fedfill.runs.records import PoolChange
from fedfill.runs.run_folder import PROMPTS_FILE
from fedfill.training import metrics
from fedfill.training.aggregation import find_fault
from fedfill.training.batches import Batch, seeded_dropout, set_training_mode
from fedfill.training.synthetic import BalancedSampler, fit_synthetic
from fedfill.training.tally import bar_over_chance

WARM = "warm"
MOST_CAPTIONS = 40  # every image's record repeats those that its prompt came from
LEAST_DEVIATIONS = 3

DESCRIBE = captions.captioning("describe", captions.at_random)
PROBE = validation.pooled(validation.VALIDATE, "probe")

logger = logging.getLogger(__name__)


def is_due(r: Round) -> bool:
    """A model to start from takes its place."""
    is_first = r.number == r.run.folder.record().founded
    return is_first and r.settings.generates and not r.settings.model.start_from


def lacks_classes(r: Round) -> bool:
    """Whether the pool of an earlier warm start does, as they come with this round."""
    return bool(r.stock.pool) and r.run.folder.record().adds_classes(r.number) and not is_due(r)


def warm_up(r: Round) -> Handle[GlobalState]:
    """The state from which the first round trains."""
    warm = r.step(pretrain, images := fill_pool(r))
    return r.step(settle, images, warm, r.sum(PROBE, validation.panel(r), warm))


def fill_pool(r: Round) -> Handle[list[SampleKey]]:
    captioned = captions.not_purged(r, validation.panel(r) if gpt_fl.captioned(r.settings) else ())
    return r.step(generate, r.step(prompt, r.ask(DESCRIBE, captioned, r.given(Empty()))))


def prompt(r: Round, summaries: Mapping[str, Summary]) -> Script | None:
    images = r.settings.section(WarmStartSettings).images
    order = missing(r, shares(images, len(r.run.data.classes)))
    return script_for(r, summaries, order) if any(order) else None


def missing(r: Round, wanted: Sequence[int]) -> list[int]:
    """By class. Earlier rounds may have filled the pool."""
    held = Counter(each.label for each in r.stock.pool)
    return [
        max(0, n - held[name]) for name, n in zip(r.run.data.classes.names, wanted, strict=True)
    ]


def script_for(r: Round, summaries: Mapping[str, Summary], by_class: Sequence[int]) -> Script:
    """One for each image. The images of a class take turns among its distinct prompts."""
    own, names = r.settings.section(WarmStartSettings), r.run.data.classes.names
    heard = captions.received(r, summaries)
    order = np.random.default_rng(r.seed("captions")).permutation(len(heard))
    shown = [heard[place] for place in sorted(order[:MOST_CAPTIONS])]
    writer = r.run.backends.writer if gpt_fl.writes(r.settings) else None
    script = supply.write_script(r, writer, names, min(own.prompts_per_class, max(by_class)), shown)
    distinct = {(each.label, each.text): each for each in script.prompts}.values()
    script.prompts = [
        taken
        for name, share in zip(names, by_class, strict=True)
        for taken in islice(cycle([each for each in distinct if each.label == name]), share)
    ]
    r.files.save(PROMPTS_FILE, script)
    return script


def generate(r: Round, script: Script | None) -> list[SampleKey]:
    """Returns the whole pool."""
    if not script:
        return [*r.stock.pool]
    guidance = r.settings.section(WarmStartSettings).guidance
    drawn = supply.draw_missing(r, script, [None] * len(script.prompts), guidance).drawn(r.number)
    r.draft.pool = PoolChange(added={key.id: key.label for key in drawn})
    return [*r.stock.pool, *drawn]


@named("warm start")
def pretrain(r: Round, images: list[SampleKey]) -> Models:
    own, model = r.settings.section(WarmStartSettings), r.run.classifier
    model = model.with_weights(model.weights())
    if not images:
        return Models(models={WARM: model.weights()})
    if not gpt_fl.descends(r.settings):  # in a probe
        head = Discriminant.of(sums_of_pool(r, images)).head(shrinkage=1)
        return Models(models={WARM: model.with_head(head)})
    logger.info("Training on %d synthetic samples.", len(images))
    sampler = BalancedSampler(*r.run.pool_pixels(images), own.augmentation, r.seed("warm start"))
    optimiser = torch.optim.AdamW(
        model.network.parameters(), own.learning_rate, weight_decay=own.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, own.steps)

    def batches() -> Iterator[Batch]:
        steps = track(range(own.steps), "Warming up")
        for _, batch in zip(steps, sampler.batches(model, own.batch_size), strict=False):
            r.run.cancellation.check()
            yield batch
            schedule.step()

    set_training_mode(model.network, own.batch_size)
    with seeded_dropout(model, sampler.seed):
        fit_synthetic(model, optimiser, batches())
    return Models(models={WARM: model.weights()})


def features_of_pool(r: Round, keys: Sequence[SampleKey]) -> tuple[torch.Tensor, torch.Tensor]:
    """A purge cannot reach the cache, so nothing that may come from a caption is kept there."""
    model = replace(r.run.classifier, caches=not r.settings.wants_captions)
    pixels, labels = r.run.pool_pixels(keys)
    return model.features(pixels), torch.from_numpy(labels)


def sums_of_pool(r: Round, keys: Sequence[SampleKey]) -> Sums:
    return Sums.of(*features_of_pool(r, keys), len(r.run.data.classes))


def settle(r: Round, images: list[SampleKey], warm: Models, scores: Scores | None) -> GlobalState:
    """Decide whether the round begins from the warm model. The pool is filled either way."""
    run, weights, cold = r.run, warm.models[WARM], r.run.classifier.weights()
    verdict = WarmStart(images=len(images))
    total, test = scores.of(WARM) if scores else None, run.data.test
    tested = None if test is None else metrics.tally(run.classifier.with_weights(weights), test)
    if diverged := any(each and each.unanswered for each in (total, tested)):
        incidents.report("The warm model's outputs are not finite, so it is not scored or used.")
        total = tested = None
    if total:
        verdict.accuracy, verdict.balanced_accuracy = total.accuracy, total.balanced_accuracy
        counts = zip(run.data.classes.names, total.right, total.seen, strict=True)
        verdict.recall = {name: right / seen for name, right, seen in counts if seen}
        verdict.bar = bar_over_chance(total.seen, LEAST_DEVIATIONS)
    if tested:  # for the report alone
        verdict.test_accuracy = tested.accuracy
    # Under an ε no client says, and what is learnt at no cost matters most.
    untold = verdict.bar is None and r.settings.privacy.protects
    wanted = verdict.useful or untold or not r.settings.section(WarmStartSettings).guarded
    verdict.used = bool(wanted and images and not diverged and not find_fault(weights, cold))
    r.draft.note(Warmed(warm_start=verdict))
    return GlobalState(weights=weights if verdict.used else cold)


def shares(total: int, parts: int) -> list[int]:
    """As even as they can be, the larger ones first."""
    return [len(range(part, total, parts)) for part in range(parts)]
