"""FedMGP's final models, global and personal, and the paper's figures for them."""

import math
from collections.abc import Collection, Iterator
from statistics import fmean
from typing import Any

import numpy as np
import torch

from fedfill.base.slugs import slug
from fedfill.engine import validation
from fedfill.engine.round import Round
from fedfill.engine.run import Run
from fedfill.engine.scoring import answered, final_scores
from fedfill.engine.validation import SERVED, Scores
from fedfill.methods.fedmgp import rules
from fedfill.methods.fedmgp.client import EXAMINE, TEST, tally_by_halves, variant, with_groups
from fedfill.methods.fedmgp.records import OWN, Details, Prompts, State
from fedfill.methods.fedmgp.settings import FedMgpSettings
from fedfill.methods.fedmgp.steps import prompts_for
from fedfill.runs.models import save_model
from fedfill.runs.records import share_right
from fedfill.runs.run_folder import CLIENTS_FOLDER, MODEL_FOLDER
from fedfill.training.classifier import Weights
from fedfill.training.tally import Tally

TEST_BYTES_AT_ONCE = 200_000_000
FIGURES = ("local", "base", "novel", "cm")


def export(r: Round, state: State) -> dict[str, Any]:
    # Where nothing was shared, the global prompts are the first ones.
    run, shared = r.run, with_groups(r.run.classifier, state.slots or state.initial)
    held_back, tested = _examine(r, state)
    replies = r.ask_each(TEST, validation.testers(r), prompts_for, r.given(state)).result()
    own_at_sites = validation.by_model(replies, [OWN])[OWN]
    held_back = answered(run, {name: t for name, t in held_back.items() if any(t.seen)})
    tested, own_at_sites = answered(run, tested), answered(run, own_at_sites)
    validated = {name: Scores(tallies={SERVED: tally}) for name, tally in held_back.items()}
    scores = final_scores(run, shared, replies, validated)
    save_model(shared, run.folder / MODEL_FOLDER)
    _collect_personal_models(run)
    figures = _figures(run, tested)
    own = [tally for tally in (own_at_sites or held_back).values() if any(tally.seen)]
    if not tested and own:
        figures["local"] = fmean(tally.accuracy for tally in own)
    uploads = [Details(**each.details).values_uploaded for each in run.folder.manifests()]
    return {
        **scores,
        **figures,
        **{f"zero_shot_{name}": value for name, value in _zero_shot(run, tested).items()},
        "validation_accuracy": share_right(tally.counts for tally in held_back.values()),
        "by_client": {name: tally.counts for name, tally in held_back.items()},
        "values_uploaded_per_round": fmean(uploads),
        "values_uploaded_per_client": sum(slots.numel() for slots in state.slots.values()),
        "values_trained": sum(groups.numel() for groups in state.initial.values()),
    }


def _examine(r: Round, state: State) -> tuple[dict[str, Tally], dict[str, Tally]]:
    """By client, the counts on its held-back images and on the test data."""

    def request(r: Round, client: str, chunk: Weights) -> Prompts:
        return prompts_for(r, client, state).but(test=chunk)

    held_back, parts, chunks = {}, dict[str, list[Tally]](), 0
    for chunk in _test_chunks(r):
        chunks += 1
        replies = r.ask_each(EXAMINE, r.present, request, r.given(chunk)).result()
        for name, examined in replies.items():
            held_back[name] = examined.held_back
            parts.setdefault(name, []).extend(filter(None, [examined.test]))
    return held_back, {n: Tally.total(own) for n, own in parts.items() if len(own) == chunks}


def _test_chunks(r: Round) -> Iterator[Weights]:
    test, settings = r.run.data.test, r.settings
    withheld = settings.sites.exchange and not settings.section(FedMgpSettings).share_test
    if test is None or withheld:
        yield {}
        return
    copies = max(1, len(r.present)) if settings.reaches_out else 1
    size = max(1, TEST_BYTES_AT_ONCE // copies // math.prod(test.pixels.shape[1:]))
    columns = {"pixels": test.pixels, "labels": test.labels}
    for start in range(0, len(test), size):
        yield {name: torch.tensor(each[start : start + size]) for name, each in columns.items()}


def _collect_personal_models(run: Run) -> None:
    """Those of simulated clients. A real site's stays at the site."""
    for name in run.data.clients:
        source = run.folder.client(name) / MODEL_FOLDER
        for file in source.names():
            run.folder.write(
                f"{MODEL_FOLDER}/{CLIENTS_FOLDER}/{slug(name)}/{file}", source.read(file)
            )


def _zero_shot(run: Run, clients: Collection[str]) -> dict[str, float | None]:
    if run.data.test is None:
        return dict.fromkeys(FIGURES)
    plain = variant(run.classifier, groups=1, modalities="visual")
    plain.network.visual = None  # type: ignore[assignment]
    base = run.settings.section(FedMgpSettings).base_classes(len(run.data.classes))
    tally = tally_by_halves(plain, run.data.test.pixels, run.data.test.labels, base)
    return _figures(run, dict.fromkeys(clients or run.folder.holdings(), tally))


def _figures(run: Run, tested: dict[str, Tally]) -> dict[str, float | None]:
    """Means over clients. Local is the accuracy on the base classes that a client holds."""
    classes, holdings = len(run.data.classes), run.folder.holdings()
    is_base = np.arange(classes) < run.settings.section(FedMgpSettings).base_classes(classes)
    found: dict[str, list[float]] = {name: [] for name in FIGURES}
    for name, tally in tested.items():
        own = is_base & np.greater(holdings[name].train if name in holdings else 0, 0)
        for figure, among in (("local", own), ("base", is_base), ("novel", ~is_base)):
            if seen := np.dot(tally.seen, among):
                found[figure].append(float(np.dot(tally.right, among) / seen))
    means = {name: fmean(values) for name, values in found.items() if values}
    if len(means) == 3:
        means["cm"] = rules.combined(**means)
    return {name: means.get(name) for name in FIGURES}
