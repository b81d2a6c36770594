"""Flick's server steps. Each takes the keys of earlier results and returns the key of its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedfill.federation import parcels
from fedfill.federation.round import Mail, Round
from fedfill.methods import fedavg
from fedfill.methods.flick import fine_tuning, rules
from fedfill.methods.generation.records import Decision, Details, Matches, Script, Supply, Update
from fedfill.methods.generation.supply import captions_in, draw_missing, write_script
from fedfill.methods.global_state import Candidate, GlobalState
from fedfill.pool.members import Member, apply_cap
from fedfill.pool.samples import SampleKey, read_samples
from fedfill.storage.records import PoolChange
from fedfill.storage.run_folder import PROMPTS_FILE
from fedfill.storage.slugs import slug
from fedfill.training.aggregation import find_fault


def decide(at: Round, updates: Mail) -> str:
    """Test each local model on the pool as the last round left it."""
    with at.step("decide"):
        classes = at.run.data.classes
        pixels, labels = at.run.pool_pixels(at.stock().pool)
        accuracies = {}
        for name, key in fedavg.screen(at, updates)[0].items():
            logits = at.run.classifier.with_weights(at.read(key).part()).logits(pixels)
            accuracies[name] = rules.class_accuracies(
                logits.argmax(1).numpy(), labels, len(classes)
            )
        threshold = at.run.settings.flick.accuracy_threshold
        weak = rules.weak_clients(accuracies, classes.names, threshold)
        return at.save("decision", Decision(accuracies=accuracies, weak=weak))


def write_prompts(at: Round, decision_key: str, summaries: Mail) -> str:
    with at.step("prompt"):
        run, decision, flick = at.run, at.load(decision_key, Decision), at.run.settings.flick
        script = write_script(
            at,
            run.backends.writer if flick.commonsense else None,
            list(decision.weak),
            flick.images_per_class,
            captions_in(at, summaries, decision.accuracies),
            echo=not flick.commonsense,
        )
        at.files.save(PROMPTS_FILE, script)
        return PROMPTS_FILE


def retrieve(at: Round, decision_key: str, script_key: str) -> str:
    with at.step("retrieve"):
        prompts = at.files.load(script_key, Script).prompts
        pool = at.stock().pool if at.run.settings.flick.retrieve else []
        cosines = np.empty((len(prompts), len(pool)), dtype=np.float32)
        if prompts and pool:
            new = [prompt.text for prompt in prompts]
            old = [sample.prompt for sample in read_samples(at.run.folder, pool)]
            distinct, rows = np.unique(new + old, return_inverse=True)
            vectors = at.run.backends.embedder.embed(distinct.tolist())[rows]
            # Rounded, so that equal prompts reach a threshold of 1.
            cosines = (vectors[: len(new)] @ vectors[len(new) :].T).round(5)
        matches = rules.match_prompts(
            [prompt.label for prompt in prompts],
            cosines,
            pool,
            at.load(decision_key, Decision).weak,
            at.run.settings.flick.retrieval_threshold,
        )
        return at.save("matches", Matches(by_prompt=list(matches)))


def generate(at: Round, script_key: str, matches_key: str) -> str:
    with at.step("generate"):
        script, matches = at.files.load(script_key, Script), at.load(matches_key, Matches)
        return at.save("supply", draw_missing(at, script, matches.by_prompt))


def pack_parcels(at: Round, clients: Sequence[str], decision_key: str, supply_key: str) -> Mail:
    """A message of images for each of these clients that is due any."""
    due = _deliveries(at, at.load(decision_key, Decision), at.load(supply_key, Supply))
    return {
        name: at.post(f"parcels/{slug(name)}", parcels.pack(at.run, due[name]))
        for name in clients
        if name in due
    }


def update_pool(at: Round, decision_key: str, script_key: str, supply_key: str) -> str:
    decision, supply = at.load(decision_key, Decision), at.load(supply_key, Supply)
    arrivals = [Member(**dict(key)) for key in supply.drawn(at.number)]
    pool, dropped = apply_cap(at.stock().pool + arrivals, at.run.settings.flick.pool_per_class)
    due = _deliveries(at, decision, supply)
    change = PoolChange(
        added={member.id: member.label for member in arrivals},
        reused=[key.id for key in supply.reused(at.number)],
        delivered={client: [key.id for key in keys] for client, keys in due.items()},
        dropped=[member.id for member in dropped],
    )
    writing = at.files.load(script_key, Script).tally
    details = Details(decision=decision, writing=writing, supply=supply)
    return at.save("update", Update(pool=pool, change=change, details=details))


def fine_tune(at: Round, candidate_key: str, update_key: str) -> str:
    run, candidate = at.run, at.load(candidate_key, Candidate)
    if candidate.skipped:
        return candidate_key
    with at.step("fine-tune"):
        pixels, labels = run.pool_pixels(at.load(update_key, Update).pool)
        random = np.random.default_rng(at.seed("balanced draw"))
        rows = fine_tuning.balanced_rows(labels, len(run.data.classes), random)
        if not len(rows):
            return candidate_key
        state = GlobalState.from_message(at.read(candidate.state))
        classifier = run.classifier.with_weights(state.weights)
        fine_tuning.fine_tune(
            classifier,
            pixels[rows],
            labels[rows],
            run.settings.flick,
            run.settings.training.batch_size,
            at.seed("fine-tuning"),
        )
        weights = classifier.weights()
        if find_fault(weights, state.weights):
            return candidate_key  # it diverged; the aggregate is still good
        key = at.post("fine-tuned", replace(state, weights=weights).to_message())
        return at.save("fine-tuned", candidate.model_copy(update={"state": key}))


def _deliveries(at: Round, decision: Decision, supply: Supply) -> dict[str, list[SampleKey]]:
    due: dict[str, list[SampleKey]] = {}
    if at.run.settings.flick.compensate:
        for key in filter(None, supply.by_prompt):
            for name in decision.weak[key.label]:
                due.setdefault(name, []).append(key)
    return due
