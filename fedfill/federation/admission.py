"""Who may write into a run folder: one process, with the settings and data that it began with."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from fedfill.errors import InputError, bullets
from fedfill.federation import loading
from fedfill.federation.fork import Fork
from fedfill.federation.run import Method, Run, Start
from fedfill.settings import Settings
from fedfill.settings.layers import flatten
from fedfill.storage.history.repository import require_git
from fedfill.storage.lock import sole_writer
from fedfill.storage.records import RunRecord
from fedfill.storage.run_folder import RUN_FILE, SETTINGS_FILE, STINTS_FOLDER, RunFolder

EARLIER_FOLDER = "earlier"

# These do not shape the rounds. Data counts by its content, so it may move.
FREE_SECTIONS = {"sites", "hpfl", "promotion", "scorer", "history", "sharing", "dask"}
FREE_SETTINGS = {
    "prompts.base_url", "generator.base_url",
    "rounds", "workers", "subflows", "tasks", "data.train", "data.test", "generator.gallery",
    "prompts.api_key_env", "prompts.timeout", "prompts.price_per_million_tokens",
    "generator.api_key_env", "generator.timeout", "generator.price_per_image",
    "generator.queue", "generator.concurrency", "generator.batch_size", "speed.compile",
}  # fmt: skip

logger = logging.getLogger(__name__)


@contextmanager
def open_run(
    settings: Settings, method: Method, out: str | Path, set_aside: bool, fork: Fork | None = None
) -> Iterator[Run]:
    """Load everything, then start the run in `out` or resume it.

    With `set_aside`, a run of other settings, data or code moves away instead of being an error.
    """
    folder = destination(out, settings)
    if (folder / STINTS_FOLDER).names():
        raise InputError(f"{folder.url} belongs to `fedfill serve`. Use that, or fork the run.")
    _check_fork(folder, settings, fork)
    with sole_writer(folder) as confirm:
        if not set_aside:
            _refuse(folder, _changed_settings(folder, settings, method))  # before the slow loading
        workshop = loading.load(settings, method)
        record = loading.prepare(workshop, fork.point if fork else None)
        changes = _changed_settings(folder, settings, method) + _changed_inputs(folder, record)
        if not set_aside:
            _refuse(folder, changes)
        elif changes or (folder.exists(RUN_FILE) and folder.record().code != record.code):
            _move_aside(folder, changes or ["fedfill's code"])
        if fork and not folder.rounds_done():
            fork.start(folder, settings, record)
        with loading.running(workshop, record, folder, confirm, Start()) as run:
            yield run


def destination(out: str | Path, settings: Settings) -> RunFolder:
    folder = RunFolder.at(out)
    if Path(folder.url).is_file() or (folder.names() and not folder.exists(RUN_FILE)):
        raise InputError(
            f"{folder.url} holds other files than a run's. Choose a new or empty folder."
        )
    if settings.dask.address and not folder.s3:
        raise InputError("With dask.address, the run folder must be on S3, where workers reach it.")
    if settings.history.enabled:
        require_git()
    return folder


def _check_fork(folder: RunFolder, settings: Settings, fork: Fork | None) -> None:
    begun = folder.record() if folder.exists(RUN_FILE) else None
    if fork:
        fork.check(settings)
        if begun and begun.forked_from != fork.point:
            raise InputError(
                f"{folder.url} holds another run, which is left as it is. Change --out."
            )
    elif begun and begun.forked_from and not folder.rounds_done():
        raise InputError(f"The fork in {folder.url} was interrupted. Repeat `fedfill fork`.")


def _changed_settings(folder: RunFolder, settings: Settings, method: Method) -> list[str]:
    if not folder.exists(SETTINGS_FILE):
        return []
    earlier = folder.settings()
    unread = FREE_SECTIONS | (method.unread(earlier) & method.unread(settings))
    before, now = (flatten(each.model_dump(exclude=unread)) for each in (earlier, settings))
    changes = [
        f"{key} was {before.get(key)}, and is now {now.get(key)}"
        for key in sorted((before.keys() | now.keys()) - FREE_SETTINGS)
        if before.get(key) != now.get(key)
    ]
    if (done := folder.rounds_done()) > settings.rounds:
        changes.append(f"rounds is {settings.rounds}, but {done} are already done")
    return changes


def _changed_inputs(folder: RunFolder, record: RunRecord) -> list[str]:
    if not folder.exists(RUN_FILE):
        return []
    before = folder.record()
    changes = [
        f"the {name} changed"
        for name in sorted(before.inputs.keys() | record.inputs.keys())
        if before.inputs.get(name) != record.inputs.get(name)
    ]
    return changes or ([] if before.classes == record.classes else ["the class order changed"])


def _refuse(folder: RunFolder, changes: list[str]) -> None:
    if changes:
        aside = "" if folder.s3 else ", or pass --set-aside to move that run away and start anew"
        raise InputError(
            f"{folder.url} holds another run, which is left as it is:{bullets(changes)}\n"
            f"Choose another --out{aside}."
        )


def _move_aside(folder: RunFolder, changes: list[str]) -> None:
    if folder.s3:
        _refuse(folder, changes)  # S3 cannot move a folder in one step
    out = Path(folder.url)
    target = out.parent / EARLIER_FOLDER / f"{out.name}-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
    target.parent.mkdir(exist_ok=True)
    out.rename(target)
    logger.warning("Starting anew. The earlier run is now %s. Changed:%s", target, bullets(changes))
