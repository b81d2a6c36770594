"""Beginning a stint from the standing model and its pool, or resuming an unfinished one."""

from collections.abc import Iterator
from contextlib import contextmanager

from fedfill.errors import InputError
from fedfill.federation import loading
from fedfill.federation.admission import destination, make_ready
from fedfill.federation.fork import network_of
from fedfill.federation.run import Method, Run, Start
from fedfill.schedule.promotion import abandon, publish_standing
from fedfill.schedule.stints import PLAN_FILE, Plan, Stint, good_stints, read_stints, stint_file
from fedfill.settings import Settings
from fedfill.storage.lock import sole_writer
from fedfill.storage.records import RunRecord
from fedfill.storage.run_folder import RUN_FILE, SETTINGS_FILE, RunFolder


@contextmanager
def open_stint(settings: Settings, method: Method, out: str) -> Iterator[tuple[Run, Stint]]:
    """Here `settings.rounds` counts the stint's own rounds. The data may have changed."""
    folder = destination(out, settings)
    with sole_writer(folder) as confirm:
        make_ready(folder)
        require_same_kind(folder, settings)
        stint, standing = _next_stint(folder)
        last = max(stint.plan.first_round - 1 + settings.rounds, folder.rounds_done())
        workshop = loading.load(settings.model_copy(update={"rounds": last}), method)
        record = loading.prepare(workshop)
        _require_same_classes(folder, record)
        start = Start(stint.plan.first_round)
        if standing and standing.verdict:
            start = Start(start.first_round, standing.checkpoint, standing.verdict.last_round)
        with loading.running(workshop, record, folder, confirm, start) as run:
            folder.save(stint_file(stint.number, PLAN_FILE), stint.plan)
            publish_standing(folder)  # in case a crash came between a verdict and this
            yield run, stint


def require_same_kind(folder: RunFolder, settings: Settings) -> None:
    if settings.exchanges_prompts:
        raise InputError(
            f"Schedules promote whole models. Use `fedfill run` for {settings.method}."
        )
    if not folder.exists(SETTINGS_FILE):
        return
    before, now = (
        (each.method, network_of(each), each.data.validation_fraction, bool(each.sites.exchange))
        for each in (folder.settings(), settings)
    )
    if settings.warm_start.enabled and not folder.settings().warm_start.enabled:
        raise InputError(f"{folder.url} began without a warm start. Choose another --out for one.")
    if before != now:
        raise InputError(
            f"To go on in {folder.url}, these must stay as they were: method, model.name,"
            " model.image_size, audio, the use of GroupNorm, data.validation_fraction, and whether"
            " the sites are real. Choose another --out to start anew."
        )


def _require_same_classes(folder: RunFolder, record: RunRecord) -> None:
    if folder.exists(RUN_FILE) and (names := folder.record().classes.names) != record.classes.names:
        raise InputError(f"The classes must stay as they were, in order: {', '.join(names[:50])}.")


def _next_stint(folder: RunFolder) -> tuple[Stint, Stint | None]:
    """Also returns the stint of the standing model."""
    stints = read_stints(folder)
    standing = next(reversed(good_stints(stints)), None)
    parent = standing.number if standing else None
    if stints and not stints[-1].verdict:
        if stints[-1].plan.parent == parent:
            return stints[-1], standing
        abandon(folder, stints[-1], "The model that it went on from was rolled back.")
    plan = Plan(first_round=folder.rounds_done() + 1, parent=parent)
    return Stint(len(stints) + 1, plan, None, None), standing
