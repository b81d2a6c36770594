"""Who may write into a run folder: one process, with the settings that it began with."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any

from fedfill.base.errors import InputError, bullets
from fedfill.engine import earlier_models, going_on, leaving, loading
from fedfill.engine.fork import Fork
from fedfill.engine.inbox import INBOX
from fedfill.engine.run import Run
from fedfill.runs import format_1
from fedfill.runs.changes import influence_of
from fedfill.runs.damage import Fault, find_faults, recorded_files, refuse
from fedfill.runs.history.pairing import claim_history, own_history
from fedfill.runs.history.project import require_unpushed
from fedfill.runs.history.repository import require_git
from fedfill.runs.records import RunRecord
from fedfill.runs.run_folder import (
    CLIENTS_FOLDER,
    HISTORY_FOLDER,
    INSPECTION_FOLDER,
    PROMOTED_FOLDER,
    RUN_FILE,
    SETTINGS_FILE,
    STINTS_FOLDER,
    SUMMARY_FILE,
    RunFolder,
    read_settings,
)
from fedfill.runs.versions import secure_checkpoints
from fedfill.settings import Settings, validate
from fedfill.settings.section import Role
from fedfill.settings.whole import base_of, fields, keys_with, value_of
from fedfill.storage.lock import sole_writer
from fedfill.storage.store import DamagedError

Changes = dict[str, str]  # by setting or input, in words

logger = logging.getLogger(__name__)


@contextmanager
def open_run(
    settings: Settings,
    out: str | Path,
    set_aside: bool,
    fork: Fork | None = None,
    goes_on: bool = True,
) -> Iterator[Run]:
    """Load everything, then start the run in `out` or resume it.

    It `goes_on` if its data or sites have changed. With `set_aside`, a run of other settings or
    code, or of unrelated data, moves away instead of being an error.
    """
    folder = destination(out, settings)
    if (folder / STINTS_FOLDER).names():
        raise InputError(f"{folder.url} belongs to `fedfill serve`. Use that, or fork the run.")
    _check_fork(folder, settings, fork)
    with sole_writer(folder) as confirm:
        is_forking = bool(fork) and (not folder.exists(RUN_FILE) or _half_forked(folder))
        faults: list[Fault] = []
        if not set_aside and not is_forking:
            faults = _require_resumable(folder, SETTINGS_FILE)
        stored = None if is_forking else _earlier_settings(folder)
        earlier = validate(stored) if stored else None
        settings = leaving.without_those_who_left(folder, settings, earlier)
        changes = _changed_settings(folder, stored, settings)
        if not set_aside and not going_on.FOLLOWERS.issuperset(changes):
            _refuse(folder, changes)  # before the slow loading
        loaded = loading.load(settings)
        record = loading.prepare(loaded, fork.point if fork else None)
        inherited = fork.parent.settings() if fork else None
        leaving.require_known_sites(folder, loaded, earlier or inherited)
        changes |= _changed_inputs(folder, record, settings)
        if due := goes_on and bool(stored) and going_on.is_due(folder, loaded, record, changes):
            changes = _in_the_way(folder, settings, changes)
        if not set_aside:
            _refuse(folder, changes)
        elif changes or (folder.exists(RUN_FILE) and folder.record().code != record.code):
            _move_aside(folder, changes or {"code": "fedfill's code"})
            due = False
        else:
            faults = _require_resumable(folder, SETTINGS_FILE)
        _tidy(folder, faults)
        if fork and is_forking:
            fork.start(folder, settings, record)
        if not due:
            begun = folder.record() if folder.exists(RUN_FILE) else record
            start = going_on.start_for(folder, begun, settings)
            with loading.running(loaded, record, folder, confirm, start) as run:
                if not (goes_on and going_on.is_outdated(run)):
                    yield run
                    return
        revised = going_on.after_a_change(folder, loaded, record)
        start = going_on.start_for(folder, revised, settings)
        with loading.running(loaded, record, folder, confirm, start, revised) as run:
            yield run


def make_ready(folder: RunFolder) -> None:
    """Under the lock, before building on whatever the folder holds."""
    _tidy(folder, _require_resumable(folder))


def destination(out: str | Path, settings: Settings) -> RunFolder:
    folder = RunFolder.at(out)
    is_run = folder.exists(RUN_FILE) or folder.has_traces_of_a_run()
    if Path(folder.url).is_file() or (folder.names() and not is_run):
        raise InputError(
            f"{folder.url} holds other files than a run's. Choose a new or empty folder."
        )
    if settings.dask.address and not folder.s3:
        raise InputError("With dask.address, the run folder must be on S3, where workers reach it.")
    if (start := earlier_models.start_of(settings)) and start.url.startswith(f"{folder.url}/"):
        raise InputError(f"model.start_from is inside {folder.url}. Copy it, or change --out.")
    if settings.history.enabled:
        require_git()
    require_unpushed(folder, settings.sharing)
    if folder.exists(RUN_FILE) and (part := folder.record().inputs.get("withheld")):
        raise InputError(
            f"{folder.url} was shared with its {part} withheld, so it cannot be extended."
            f" Ask its owner to push with --{part}."
        )
    return folder


def _check_fork(folder: RunFolder, settings: Settings, fork: Fork | None) -> None:
    begun = folder.record() if folder.exists(RUN_FILE) else None
    if fork:
        fork.check(settings)
        if (begun or folder.names()) and folder.record().forked_from != fork.point:
            raise InputError(
                f"{folder.url} holds another run, which is left as it is. Change --out."
            )
    elif begun and _half_forked(folder):
        raise InputError(f"The fork in {folder.url} was interrupted. Repeat `fedfill fork`.")


def _half_forked(folder: RunFolder) -> bool:
    """Round 1's manifest is the last file that a fork copies."""
    point = folder.record().forked_from
    went_on = folder.has_traces_of_a_run() or folder.exists(SUMMARY_FILE)
    return bool(point and not went_on and folder.rounds_reached() <= point.round)


def _require_resumable(folder: RunFolder, *replaced: str) -> list[Fault]:
    """Return the faults that the run gets over, as it writes those files anew.

    Of the `replaced` files, the history must have a copy to compare the new ones with.
    """
    history = own_history(folder)
    faults = find_faults(folder, history)
    known = recorded_files(folder, history).keys() & replaced if faults else set()

    def is_rewritten(fault: Fault) -> bool:
        is_promoted = fault.path.startswith(f"{PROMOTED_FOLDER}/")
        return fault == Fault(SUMMARY_FILE) or fault.path in known or is_promoted

    refuse(folder, filterfalse(is_rewritten, faults))
    return faults


def _tidy(folder: RunFolder, faults: list[Fault]) -> None:
    claim_history(folder)
    secure_checkpoints(folder)
    received = [key for key in folder.files(CLIENTS_FOLDER) if f"/{INBOX}/" in key]
    expendable = (fault.path for fault in faults if fault.expendable)
    for key in (*format_1.unsealed(folder, received), *expendable):
        folder.discard(key)
    for fault in faults:
        logger.info("%s, and is made again.", fault.in_words())


def _earlier_settings(folder: RunFolder) -> dict[str, Any] | None:
    """The history's copy stands in for a file that is lost, damaged or edited."""
    history = own_history(folder)
    if not (faults := find_faults(folder, history, SETTINGS_FILE)):
        return folder.stored_settings() if folder.exists(SETTINGS_FILE) else None
    if not (name := recorded_files(folder, history).get(SETTINGS_FILE)):
        refuse(folder, faults)
    return read_settings(history.fetch(str(name), SETTINGS_FILE), SETTINGS_FILE)


def _changed_settings(
    folder: RunFolder, stored: dict[str, Any] | None, settings: Settings
) -> Changes:
    if stored is None:
        return {}
    earlier = validate(stored)
    before, now = (_shaping(each, earlier, settings) for each in (earlier, settings))
    changed = sorted(key for key in before if before[key] != now[key])
    # A run from before a setting existed may be given it.
    changes = {k: f"{k} was {before[k]}, and is now {now[k]}" for k in changed if _has(stored, k)}
    if going_on.EPSILON in changes and None in (before[going_on.EPSILON], now[going_on.EPSILON]):
        changes["privacy"] = changes.pop(going_on.EPSILON)  # it may rise, but not come or go
    done = folder.whole_rounds()
    if done > settings.rounds and (done := done - folder.record().begun + 1) > settings.rounds:
        changes["rounds"] = f"rounds is {settings.rounds}, but {done} are already done"
    if changed and not changes:
        logger.info("The run is older than these settings, and takes them: %s.", ", ".join(changed))
    return changes


def _shaping(settings: Settings, *readers: Settings) -> dict[str, Any]:
    """The values that shape the rounds of any of these runs. Data counts by its content."""
    keys = (key for key in fields() if key not in keys_with(Role.MAY_CHANGE))
    values = {k: value_of(settings, k) for k in keys if any(each.reads(k) for each in readers)}
    return values | {"method": base_of(settings.method)}  # the others have their switches


def _has(values: Any, name: str) -> bool:
    first, _, rest = name.partition(".")
    return isinstance(values, dict) and first in values and (not rest or _has(values[first], rest))


def _changed_inputs(folder: RunFolder, record: RunRecord, settings: Settings) -> Changes:
    if not set(folder.names()) - {HISTORY_FOLDER, INSPECTION_FOLDER}:  # DVC leaves these behind
        return {"run": "only a history was left of it"} if folder.has_traces_of_a_run() else {}
    before = folder.record()
    changes = {
        name: f"the {name} changed"
        for name in sorted(before.inputs.keys() | record.inputs.keys())
        if before.inputs.get(name) != record.inputs.get(name)
    }
    if sites := ", ".join(sorted(influence_of(folder, settings.clients.without))):
        changes[going_on.WITHOUT] = f"clients.without names {sites}, which it has had"
    if not changes and before.classes != record.classes:
        return {"classes": "the classes or their order changed"}
    return changes


def _in_the_way(folder: RunFolder, settings: Settings, changes: Changes) -> Changes:
    """Of going on. A spent budget is no reason to start anew, which would spend it again."""
    if obstacle := going_on.obstacle(folder, settings):
        return changes | {"obstacle": obstacle}
    if lack := going_on.lack_of_budget(folder, settings):
        raise InputError(lack)
    return {}


def _refuse(folder: RunFolder, changes: Changes) -> None:
    if changes:
        aside = "" if folder.s3 else ", or pass --set-aside to move that run away and start anew"
        raise InputError(
            f"{folder.url} holds another run, which is left as it is:"
            f"{bullets([*changes.values()])}\nChoose another --out{aside}."
        )


def _move_aside(folder: RunFolder, changes: Changes) -> None:
    if folder.s3:
        _refuse(folder, changes)  # S3 cannot move a folder in one step
    target = folder.place_aside(f"{folder.url} holds another run")
    with suppress(DamagedError):  # a damaged run moves as it is
        claim_history(folder)
    Path(folder.url).rename(target)
    named = bullets([*changes.values()])
    logger.warning("Starting anew. The earlier run is now %s. Changed:%s", target, named)
