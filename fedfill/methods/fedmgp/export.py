"""FedMGP's final models, global and personal, and the paper's figures for them."""

import math
from collections.abc import Collection, Iterator
from statistics import fmean
from typing import Any

import numpy as np
import torch

from fedfill.federation.round import Round, between_rounds
from fedfill.federation.run import Run
from fedfill.methods import validation
from fedfill.methods.export import final_scores
from fedfill.methods.fedmgp import rules
from fedfill.methods.fedmgp.client import tally_by_halves, variant, with_groups
from fedfill.methods.fedmgp.records import EXAMINE, OWN, Details, Examined, State
from fedfill.methods.validation import SERVED
from fedfill.storage.message import Message, as_part
from fedfill.storage.records import share_right
from fedfill.storage.run_folder import CLIENTS_FOLDER, MODEL_FOLDER
from fedfill.storage.slugs import slug
from fedfill.training.export import save_model
from fedfill.training.tally import Tally

TEST_BYTES_PER_CALL = 200_000_000
FIGURES = ("local", "base", "novel", "cm")


def export(run: Run, checkpoint: Message) -> dict[str, Any]:
    state = State.from_message(checkpoint)
    # Where nothing was shared, the global prompts are the first ones.
    shared = with_groups(run.classifier, state.slots or state.initial)
    save_model(shared, run.folder / MODEL_FOLDER)
    with between_rounds(run) as at:
        held_back, tested = _examine(at, state)
        at_sites = _test_at_sites(at, state)
    _collect_personal_models(run)
    held_back = {name: tally for name, tally in held_back.items() if any(tally.seen)}
    figures = _figures(run, tested)
    own = [tally for tally in (at_sites[OWN] or held_back).values() if any(tally.seen)]
    if not tested and own:
        figures["local"] = fmean(tally.accuracy for tally in own)
    uploads = [Details(**each.details).values_uploaded for each in run.folder.manifests()]
    return {
        **final_scores(run, shared, at_sites[SERVED], held_back),
        **figures,
        **{f"zero_shot_{name}": value for name, value in _zero_shot(run, tested).items()},
        "validation_accuracy": share_right(tally.counts for tally in held_back.values()),
        "by_client": {name: tally.counts for name, tally in held_back.items()},
        "values_uploaded_per_round": fmean(uploads),
        "values_uploaded_per_client": sum(slots.numel() for slots in state.slots.values()),
        "values_trained": sum(groups.numel() for groups in state.initial.values()),
    }


def _test_at_sites(at: Round, state: State) -> validation.Tallies:
    found: validation.Tallies = {SERVED: {}, OWN: {}}
    sites = validation.testers(at)
    requests = {name: at.post(f"prompts/{slug(name)}", state.for_client(name)) for name in sites}
    replies = at.call(validation.TEST, requests)
    for model in found:
        found |= validation.collect(at, replies, [model])
    return found


def _examine(at: Round, state: State) -> tuple[dict[str, Tally], dict[str, Tally]]:
    """By client, the counts on its held-back images and on the test data."""
    held_back, parts = {}, dict[str, list[Tally]]()
    present, chunks = at.run.transport.gather(at), 0
    for chunk in _test_chunks(at.run):
        chunks += 1
        for name in present:
            own = state.for_client(name)
            request = at.post("examination", Message(own.tensors | chunk, own.fields))
            for key in at.call(EXAMINE, {name: request}).values():
                examined = Examined(**at.read(key).fields)
                held_back[name] = examined.held_back
                parts.setdefault(name, []).extend(filter(None, [examined.test]))
    return held_back, {n: Tally.total(own) for n, own in parts.items() if len(own) == chunks}


def _test_chunks(run: Run) -> Iterator[dict[str, torch.Tensor]]:
    test, settings = run.data.test, run.settings
    if test is None or (settings.sites.exchange and not settings.fedmgp.share_test):
        yield {}
        return
    size = max(1, TEST_BYTES_PER_CALL // math.prod(test.pixels.shape[1:]))
    for start in range(0, len(test), size):
        columns = {"pixels": test.pixels, "labels": test.labels}
        yield as_part(
            "test", {k: torch.tensor(v[start : start + size]) for k, v in columns.items()}
        )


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
    base = run.settings.fedmgp.base_classes(len(run.data.classes))
    tally = tally_by_halves(plain, run.data.test.pixels, run.data.test.labels, base)
    return _figures(run, dict.fromkeys(clients or run.folder.holdings(), tally))


def _figures(run: Run, tested: dict[str, Tally]) -> dict[str, float | None]:
    """Means over clients. Local is the accuracy on the base classes that a client holds."""
    classes, holdings = len(run.data.classes), run.folder.holdings()
    is_base = np.arange(classes) < run.settings.fedmgp.base_classes(classes)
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
