"""Giving an exported model its origin and its card."""

import hashlib
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version

from fedfill.engine.card.text import card_of
from fedfill.engine.presentation import Summary
from fedfill.engine.run import Run
from fedfill.runs.origin import CARD_FILE, ORIGIN_FILE, Origin, read_origin
from fedfill.runs.run_folder import BLUEPRINT_FILE, CLIENTS_FOLDER, MODEL_FOLDER, WEIGHTS_DIGEST
from fedfill.storage.store import DamagedError, Store


def describe_model(run: Run, summary: Summary) -> None:
    """Clients' own models get an origin but no card, as the scores are not theirs."""
    model = run.folder / MODEL_FOLDER
    if not model.exists(BLUEPRINT_FILE):  # a method of another package may export in its own way
        return
    model.write(CARD_FILE, card_of(run, summary, _stamp(run, model)))
    for name in (model / CLIENTS_FOLDER).names():
        _stamp(run, model / CLIENTS_FOLDER / name)


def _stamp(run: Run, model: Store) -> Origin:
    """The same model keeps its date, however often the run's command is repeated."""
    origin = Origin(
        run=run.id,
        rounds=run.folder.rounds_done(),
        ancestors=run.folder.record().ancestors,
        made=datetime.now(UTC).replace(microsecond=0),
        release=version("fedfill"),
        data=_data_digest(run),
        weights_sha256=model.read_json(BLUEPRINT_FILE).get(WEIGHTS_DIGEST),
    )
    with suppress(DamagedError):
        if (old := read_origin(model)) and old.lineage == origin.lineage:
            return old
    model.save(ORIGIN_FILE, origin)
    return origin


def _data_digest(run: Run) -> str | None:
    """Under an ε there is none, as it would show whether one patient is there."""
    if run.settings.privacy.weights_epsilon:
        return None
    if not run.settings.sites.exchange:
        return run.data.fingerprint
    of_sites = sorted(each.digest for each in run.folder.holdings().values())
    if not all(of_sites):
        return None
    return hashlib.sha256(repr([run.data.fingerprint, *of_sites]).encode()).hexdigest()[:32]
