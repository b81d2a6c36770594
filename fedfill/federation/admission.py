"""Who may write into a run folder: one process, with the settings and data that it began with."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from fedfill.errors import InputError, bullets
from fedfill.federation.fork import Fork
from fedfill.federation.parcels import restock
from fedfill.federation.run import OPEN_RUNS, Method, Run
from fedfill.model_files import digest_files
from fedfill.pool.samples import write_samples
from fedfill.settings import Settings
from fedfill.settings.layers import flatten
from fedfill.storage.history.repository import require_git
from fedfill.storage.lock import sole_writer
from fedfill.storage.records import ForkPoint, RunRecord
from fedfill.storage.run_folder import RUN_FILE, SETTINGS_FILE, RunFolder, pool_file

EARLIER_FOLDER = "earlier"
PACKAGE = Path(__file__).parents[1]
ONLY_READERS = {"report", "inspection", "curation", "browser"}  # their code shapes no result

# These do not shape the result. Data counts by its content, so it may move.
FREE_SETTINGS = {
    "rounds", "workers", "subflows", "data.train", "data.test", "generator.gallery",
    "prompts.api_key_env", "prompts.timeout", "prompts.price_per_million_tokens",
    "generator.api_key_env", "generator.timeout", "generator.price_per_image",
    "scorer.model", "history.enabled", "history.keep_checkpoints",
}  # fmt: skip

logger = logging.getLogger(__name__)


@contextmanager
def open_run(
    settings: Settings, method: Method, out: Path, set_aside: bool, fork: Fork | None = None
) -> Iterator[Run]:
    """Load everything, then start the run in `out` or resume it.

    With `set_aside`, a run of other settings, data or code moves away instead of being an error.
    """
    out = out.expanduser().resolve()
    folder = RunFolder(out)
    if out.is_file() or (folder.names() and not folder.exists(RUN_FILE)):
        raise InputError(f"{out} holds other files than a run's. Choose a new or empty folder.")
    if settings.history.enabled:
        require_git()
    if fork:
        fork.check(settings)
        if folder.exists(RUN_FILE) and folder.record().forked_from != fork.point:
            raise InputError(f"{out} holds another run, which is left as it is. Change --out.")
    with sole_writer(out):
        if not set_aside:
            _refuse(out, _changed_settings(folder, settings, method))  # before the slow loading
        run = Run.load(folder, settings, method)
        record = _describe(run, method.prepare(run), fork.point if fork else None)
        changes = _changed_settings(folder, settings, method) + _changed_inputs(folder, record)
        if not set_aside:
            _refuse(out, changes)
        elif changes or (folder.exists(RUN_FILE) and folder.record().code != record.code):
            _move_aside(out, changes or ["fedfill's code"])
        if fork and not folder.exists(RUN_FILE):
            fork.start(run, record)
        _begin(run, record)
        OPEN_RUNS[folder.url] = run
        try:
            yield run
        finally:
            del OPEN_RUNS[folder.url]


def _describe(run: Run, inputs: dict[str, str], forked_from: ForkPoint | None) -> RunRecord:
    code = (p for p in PACKAGE.rglob("*.py") if p.relative_to(PACKAGE).parts[0] not in ONLY_READERS)
    return RunRecord(
        classes=run.data.classes,
        clients=run.data.holdings(),
        images_skipped=run.data.skipped,
        inputs={"data": run.data.fingerprint, **inputs},
        code=digest_files(code),
        forked_from=forked_from,
    )


def _changed_settings(folder: RunFolder, settings: Settings, method: Method) -> list[str]:
    if not folder.exists(SETTINGS_FILE):
        return []
    earlier = folder.settings()
    tuned = earlier.tuning.enabled or settings.tuning.enabled
    unread = {*method.ignores, *([] if tuned else ["tuning"])}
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


def _refuse(out: Path, changes: list[str]) -> None:
    if changes:
        raise InputError(
            f"{out} holds another run, which is left as it is:{bullets(changes)}\n"
            "Choose another --out, or pass --set-aside to move that run away and start anew."
        )


def _move_aside(out: Path, changes: list[str]) -> None:
    target = out.parent / EARLIER_FOLDER / f"{out.name}-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
    target.parent.mkdir(exist_ok=True)
    out.rename(target)
    logger.warning("Starting anew. The earlier run is now %s. Changed:%s", target, bullets(changes))


def _begin(run: Run, record: RunRecord) -> None:
    folder = run.folder
    if not folder.exists(RUN_FILE):
        folder.save(RUN_FILE, record)
    folder.save_settings(run.settings)
    write_samples(folder, 0, [])  # so that every run's pool opens as a table
    done = folder.rounds_done()
    folder.remove(pool_file(done + 1))
    folder.round(done).remove("scratch")
    restock(run)
