"""Sending a run's history to its remotes, and making a run folder from a history."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

from fedfill.curation.traces import erase_copies
from fedfill.errors import InputError
from fedfill.pool.bans import erased_files
from fedfill.pool.versions import GROWING, record
from fedfill.progress import track
from fedfill.report.page import write_report
from fedfill.settings.sharing import HistorySettings
from fedfill.storage.history import publishing
from fedfill.storage.history.objects import md5
from fedfill.storage.history.remotes import make_default
from fedfill.storage.history.repository import History
from fedfill.storage.lock import sole_writer
from fedfill.storage.run_folder import (
    CHECKPOINT_FILE,
    HISTORY_FOLDER,
    MANIFEST_FILE,
    PURGES_FOLDER,
    REPORT_FILE,
    RunFolder,
    round_file,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pushed:
    rounds: int
    files: int  # newly sent
    remote: str
    published: bool  # to a Git remote


def push(
    folder: RunFolder, remote: str | None, endpoint_url: str | None, git: str | None
) -> Pushed:
    if endpoint_url and not remote:
        raise InputError("An endpoint belongs to a remote. Give --remote too.")
    folder.require_round(1)
    history = History(folder)
    with history.writing():
        if remote:
            make_default(history.root, remote, endpoint_url)
        if git:
            publishing.set_origin(history.git, git)
        record(folder, history)
        if not history.remotes:
            raise InputError("Say where to push, as in --remote s3://BUCKET/fedfill.")
        if not history.configured_throughout():
            history.rewrite(lambda version: version)  # DVC reads the remote from each version
        return send(folder, history)


def push_as_set(folder: RunFolder, settings: HistorySettings) -> None:
    """At the end of a run, which a remote that is down must not fail."""
    if settings.enabled and settings.remote:
        try:
            push(folder, settings.remote, settings.endpoint_url, settings.git)
        except InputError as error:
            logger.warning("The history was not pushed; the next run will try again. %s", error)


def send(folder: RunFolder, history: History) -> Pushed:
    """Erased files leave every remote; then the files arrive; only then does Git point to them."""
    for remote in history.remotes:
        remote.erase(erased_files(folder))
    if published := bool(publishing.origin(history.git)):
        publishing.check_origin(history.git)
    default = history.remotes[0]
    expired = set(history.checkpoints().values()) - history.objects.names()
    missing = default.missing(history.names() - expired)
    default.upload(missing, lambda name: history.fetch(name, f"the file with MD5 {name}"))
    if published:
        publishing.publish(history.git)
    return Pushed(history.rounds(), len(missing), default.url, published)


def pull(folder: RunFolder, git: str | None) -> list[str]:
    """Return the files that were written."""
    history = History(folder)
    if not history.git.head():
        if not git:
            raise InputError(f"{folder.url} has no history. Say where to get one, with --git URL.")
        if Path(folder.url).is_file() or set(folder.names()) - {HISTORY_FOLDER}:
            raise InputError(f"{folder.url} is not empty. Pull into a new folder.")
    with sole_writer(folder), history.writing():
        ahead = folder.rounds_done() > history.rounds()
        try:
            if git:
                publishing.set_origin(history.git, git)
            if publishing.origin(history.git) and not ahead:
                publishing.take_news(history.git)
        except InputError:
            if not history.git.head():
                shutil.rmtree(history.root)
            elif restored := _restore(folder, history, ahead):
                logger.warning("Restored %d files from the history on this machine.", len(restored))
            raise
        return _restore(folder, history, ahead)


def _restore(folder: RunFolder, history: History, ahead: bool) -> list[str]:
    listing, erased, written = dict(history.version().listing), erased_files(folder), []
    if (checkpoint := listing.pop(CHECKPOINT_FILE, None)) and not ahead:
        listing[round_file(history.rounds(), CHECKPOINT_FILE)] = checkpoint
    # A manifest makes its round count, so those come last.
    for path in track(sorted(listing, key=lambda p: (p.endswith(MANIFEST_FILE), p)), "Pulling"):
        content = folder.read(path) if folder.exists(path) else None
        if content is not None and md5(content) == listing[path]:
            history.objects.put(content)  # in case it is the history's copy that is damaged
        elif listing[path] not in erased and (
            content is None or not ahead or path.startswith(GROWING)
        ):
            folder.write(path, history.fetch(listing[path], path))
            written.append(path)
    if any(path.startswith(PURGES_FOLDER) for path in written):
        erase_copies(folder)
        history.forget(erased_files(folder))
    if folder.finished() and (written or not folder.exists(REPORT_FILE)):
        write_report(folder)
    return written
