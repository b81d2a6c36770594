"""Beginning a stint from the standing model and its pool, or resuming an unfinished one."""

from collections.abc import Iterator
from contextlib import contextmanager

from fedfill.apps.schedule.promotion import abandon
from fedfill.base.errors import InputError
from fedfill.engine import loading
from fedfill.engine.admission import destination, make_ready
from fedfill.engine.method import method_of
from fedfill.engine.promoted import publish_standing
from fedfill.engine.run import Run, Start
from fedfill.runs.records import RunRecord
from fedfill.runs.run_folder import RUN_FILE, SETTINGS_FILE, RunFolder
from fedfill.runs.stints import PLAN_FILE, Plan, Stint, read_stints, standing_stint, stint_file
from fedfill.settings import Settings
from fedfill.settings.whole import base_of
from fedfill.storage.lock import sole_writer


@contextmanager
def open_stint(settings: Settings, out: str) -> Iterator[tuple[Run, Stint]]:
    """Here `settings.rounds` counts the stint's own rounds. The data may have changed."""
    folder = destination(out, settings)
    with sole_writer(folder) as confirm:
        make_ready(folder)
        require_same_kind(folder, settings)
        stint, standing = _next_stint(folder)
        last = max(stint.plan.first_round - 1 + settings.rounds, folder.rounds_done())
        loaded = loading.load(settings.model_copy(update={"rounds": last}))
        record = loading.prepare(loaded)
        _require_same_classes(folder, record)
        start = Start(stint.plan.first_round)
        if standing and standing.verdict:
            start = Start(start.first_round, standing.checkpoint, standing.verdict.last_round)
        with loading.running(loaded, record, folder, confirm, start) as run:
            folder.save(stint_file(stint.number, PLAN_FILE), stint.plan)
            publish_standing(folder)  # in case a crash came between a verdict and this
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


def _require_same_classes(folder: RunFolder, record: RunRecord) -> None:
    if folder.exists(RUN_FILE) and (names := folder.record().classes.names) != record.classes.names:
        raise InputError(f"The classes must stay as they were, in order: {', '.join(names[:50])}.")


def _next_stint(folder: RunFolder) -> tuple[Stint, Stint | None]:
    """Also returns the stint of the standing model."""
    stints = read_stints(folder)
    standing = standing_stint(stints)
    parent = standing.number if standing else None
    if stints and not stints[-1].verdict:
        if stints[-1].plan.parent == parent:
            return stints[-1], standing
        abandon(folder, stints[-1], "The model that it went on from no longer stands.")
    plan = Plan(first_round=folder.rounds_done() + 1, parent=parent)
    return Stint(len(stints) + 1, plan, None), standing
