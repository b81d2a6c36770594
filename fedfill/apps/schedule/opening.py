"""Beginning a stint from the standing model and its pool, or resuming an unfinished one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from fedfill.apps.schedule.promotion import abandon
from fedfill.base.errors import InputError
from fedfill.engine import going_on, leaving, loading
from fedfill.engine.admission import destination, make_ready
from fedfill.engine.method import method_of
from fedfill.engine.promoted import publish_standing
from fedfill.engine.run import Loaded, Run, Start
from fedfill.runs.changes import influence_of, keep_model
from fedfill.runs.privacy.remainder import LEAST_LEFT, share_left
from fedfill.runs.records import RunRecord
from fedfill.runs.run_folder import PROMOTED_FOLDER, SETTINGS_FILE, RunFolder
from fedfill.runs.stints import (
    PLAN_FILE,
    Plan,
    Stint,
    good_stints,
    read_stints,
    standing_stint,
    stint_file,
)
from fedfill.settings import Settings
from fedfill.settings.whole import base_of
from fedfill.storage.lock import sole_writer


@contextmanager
def open_stint(settings: Settings, out: str) -> Iterator[tuple[Run, Stint]]:
    """Here `settings.rounds` counts the stint's own rounds. Data, classes and sites may change."""
    folder = destination(out, settings)
    with sole_writer(folder) as confirm:
        make_ready(folder)
        require_same_kind(folder, settings)
        earlier = folder.settings() if folder.exists(SETTINGS_FILE) else None
        loaded = loading.load(settings := leaving.without_those_who_left(folder, settings, earlier))
        leaving.require_known_sites(folder, loaded, earlier)
        record = loading.prepare(loaded)
        publish_standing(folder)  # in case a crash came between a verdict and this
        revised = _after_any_change(folder, loaded, record) if earlier else None
        stint, standing = _next_stint(folder, revised)
        last = max(stint.plan.first_round - 1 + settings.rounds, folder.rounds_done())
        loaded = replace(loaded, settings=settings.model_copy(update={"rounds": last}))
        current = revised or (folder.record() if earlier else record)
        start = _start(folder, current, settings, stint.plan.first_round, standing)
        with loading.running(loaded, record, folder, confirm, start, revised) as run:
            folder.save(stint_file(stint.number, PLAN_FILE), stint.plan)
            yield run, stint


def require_same_kind(folder: RunFolder, settings: Settings) -> None:
    if not method_of(settings).serves_weights:
        raise InputError(
            f"Schedules promote whole models. Use `fedfill run` for {settings.method}."
        )
    if not folder.exists(SETTINGS_FILE):
        return
    before, now = (
        (
            base_of(each.method),
            method_of(each).form(),
            each.data.validation_fraction,
            bool(each.sites.exchange),
        )
        for each in (folder.settings(), settings)
    )
    if before != now:
        raise InputError(
            f"To go on in {folder.url}, these must stay as they were: method, model.name,"
            " model.image_size, audio, the use of GroupNorm, data.validation_fraction, and whether"
            " the sites are real. Choose another --out to start anew."
        )
    method_of(settings).require_continuation(folder.settings())


def _after_any_change(folder: RunFolder, loaded: Loaded, now: RunRecord) -> RunRecord | None:
    before, settings = folder.record(), loaded.settings
    influence = influence_of(folder, settings.clients.without)
    is_same = before.inputs["data"] == now.inputs["data"] and before.classes == now.classes
    if is_same and not influence:
        return None
    if {*before.classes.names}.isdisjoint(now.classes.names):
        raise InputError(f"The run in {folder.url} has none of these classes. Change --out.")
    good = good_stints(read_stints(folder))
    if not influence:
        after = _model_round(good[-1]) if good else folder.rounds_done()
        return going_on.revised(folder, loaded, now, after, None)
    if obstacle := going_on.obstacle(folder, settings):
        raise InputError(f"The run in {folder.url} can only start anew, as {obstacle}.")
    if lack := going_on.lack_of_budget(folder, settings):
        raise InputError(lack)
    kept = good[-1].verdict.last_round if good and good[-1].verdict else None
    if kept:
        keep_model(folder / PROMOTED_FOLDER, folder, kept)
    clean = (s for s in good if s.verdict and s.verdict.last_round < min(influence.values()))
    return going_on.revised(folder, loaded, now, max(map(_model_round, clean), default=0), kept)


def _model_round(promoted: Stint) -> int:
    assert promoted.verdict
    return promoted.verdict.model_round or promoted.verdict.last_round


def _next_stint(folder: RunFolder, revised: RunRecord | None) -> tuple[Stint, Stint | None]:
    """Also returns the stint of the standing model."""
    stints, first = read_stints(folder, revised), folder.rounds_done() + 1
    standing = standing_stint(stints)
    parent = standing.number if standing else None
    if stints and not (last := stints[-1]).verdict:
        if last.plan.parent != parent:
            abandon(folder, last, "The model that it went on from no longer stands.")
        elif revised and last.plan.first_round < first:
            abandon(folder, last, "The data or the sites changed before it could finish.")
        else:
            return last, standing
    return Stint(len(stints) + 1, Plan(first_round=first, parent=parent), None), standing


def _start(
    folder: RunFolder, record: RunRecord, settings: Settings, first: int, standing: Stint | None
) -> Start:
    # With planned rounds, the budget was meant to last for several stints as it is.
    left = 1 if settings.privacy.planned_rounds else share_left(folder, settings, first)
    # A stint is short, so new photographs alone do not raise the learning rate again.
    renewals = (c.first_round for c in record.changes if record.adds_classes(c.first_round))
    start = Start(
        first,
        decays_from=max([record.founded, *renewals]),
        budget_left=left if left >= LEAST_LEFT else 1,  # clients then say that it is spent
        apart_from=going_on.lists_to_heed(folder, record, settings),
    )
    if standing and standing.verdict:
        pool, after = standing.verdict.last_round, _model_round(standing)
        return replace(start, checkpoint=standing.checkpoint, pool_round=pool, after_round=after)
    if record.changes and (change := record.changes[-1]).first_round == first:
        return replace(start, pool_round=change.pool_round, after_round=change.after_round)
    return start
