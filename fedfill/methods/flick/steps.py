"""The server's side of Flick, in the order of the paper."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedfill.engine import deliveries
from fedfill.engine.generation import captions, supply
from fedfill.engine.generation.captions import Summary
from fedfill.engine.inbox import Delivery
from fedfill.engine.round import Round, named
from fedfill.methods.fedavg import steps as fedavg
from fedfill.methods.fedavg.messages import GlobalState, Update
from fedfill.methods.flick import fine_tuning, rules
from fedfill.methods.flick.records import Decided, Decision
from fedfill.methods.flick.settings import FlickSettings
from fedfill.runs.pool.generation import Script
from fedfill.runs.pool.members import Member, apply_cap
from fedfill.runs.pool.samples import SampleKey, read_samples
from fedfill.runs.records import PoolChange
from fedfill.runs.run_folder import PROMPTS_FILE
from fedfill.training.aggregation import find_fault


@dataclass(frozen=True)
class Images:
    """The round's, new and reused."""

    drawn: list[SampleKey]
    reused: list[SampleKey]
    due: dict[str, list[SampleKey]]  # by client


def decide(r: Round, updates: Mapping[str, Update]) -> Decision:
    """Test each local model on the pool as the last round left it."""
    classes, (pixels, labels) = r.run.data.classes, r.run.pool_pixels(r.stock.pool)
    accuracies = {}
    for name in fedavg.usable(r, updates):
        model = r.run.classifier.with_weights(updates[name].weights)
        predicted = model.objective.predict(model.logits(pixels))
        accuracies[name] = rules.class_accuracies(predicted, labels, len(classes))
    weak = rules.weak_clients(accuracies, classes.names, _own(r).accuracy_threshold)
    r.draft.note(decided := Decided(decision=Decision(accuracies=accuracies, weak=weak)))
    return decided.decision


def prompt(r: Round, decision: Decision, summaries: Mapping[str, Summary]) -> Script:
    own, heard = _own(r), captions.received(r, summaries)
    script = supply.write_script(
        r,
        r.run.backends.writer if own.commonsense else None,
        list(decision.weak),
        own.images_per_class,
        [caption for caption in heard if caption.client in decision.accuracies],
        echo=not own.commonsense,
    )
    r.files.save(PROMPTS_FILE, script)
    return script


def retrieve(r: Round, decision: Decision, script: Script) -> list[Member | None]:
    prompts, pool = script.prompts, r.stock.pool if _own(r).retrieve else []
    cosines = np.empty((len(prompts), len(pool)), dtype=np.float32)
    if prompts and pool:
        new = [each.text for each in prompts]
        old = [sample.prompt for sample in read_samples(r.run.folder, pool)]
        distinct, rows = np.unique(new + old, return_inverse=True)
        vectors = r.run.backends.embedder.embed(distinct.tolist())[rows]
        # Rounded, so that equal prompts reach a threshold of 1.
        cosines = (vectors[: len(new)] @ vectors[len(new) :].T).round(5)
    labels = [each.label for each in prompts]
    return rules.match_prompts(labels, cosines, pool, decision.weak, _own(r).retrieval_threshold)


def generate(r: Round, decision: Decision, script: Script, matches: list[Member | None]) -> Images:
    found = supply.draw_missing(r, script, list(matches))
    due: dict[str, list[SampleKey]] = {}
    for key in filter(None, found.by_prompt if _own(r).compensate else ()):
        for name in decision.weak[key.label]:
            due.setdefault(name, []).append(key)
    return Images(found.drawn(r.number), found.reused(r.number), due)


def delivery(r: Round, client: str, images: Images) -> Delivery | None:
    return deliveries.pack(r.run, images.due[client]) if client in images.due else None


def update_pool(r: Round, images: Images) -> list[Member]:
    arrivals = [Member(**dict(key)) for key in images.drawn]
    pool, dropped = apply_cap(r.stock.pool + arrivals, _own(r).pool_per_class)
    r.draft.pool = PoolChange(
        added={member.id: member.label for member in arrivals},
        reused=[key.id for key in images.reused],
        delivered={client: [key.id for key in keys] for client, keys in images.due.items()},
        dropped=[member.id for member in dropped],
    )
    return pool


@named("fine-tune")
def fine_tune(r: Round, state: GlobalState, pool: list[Member]) -> GlobalState:
    if r.draft.skipped:
        return state
    pixels, labels = r.run.pool_pixels(pool)
    random = np.random.default_rng(r.seed("balanced draw"))
    if not len(rows := fine_tuning.balanced_rows(labels, len(r.run.data.classes), random)):
        return state
    model = r.run.classifier.with_weights(state.weights)
    fine_tuning.fine_tune(model, pixels[rows], labels[rows], _own(r), r.seed("fine-tuning"))
    weights = model.weights()
    # If it diverged, the aggregate is still good.
    return state if find_fault(weights, state.weights) else state.but(weights=weights)


def _own(r: Round) -> FlickSettings:
    return r.settings.section(FlickSettings)
