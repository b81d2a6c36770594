"""Sending a run's history to its remotes, and making a run folder from a history."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

from fedfill.apps.curation.mirror import Mirror
from fedfill.apps.curation.repair import require_sound, restore
from fedfill.base.errors import InputError
from fedfill.runs import format_1
from fedfill.runs.history import publishing
from fedfill.runs.history.outbox import Outbox
from fedfill.runs.history.pairing import claim_history, own_history
from fedfill.runs.history.remotes import Remote, make_default
from fedfill.runs.history.repository import History
from fedfill.runs.pool.bans import erased_files, read_purges
from fedfill.runs.redaction import Redaction
from fedfill.runs.run_folder import (
    BANS_FOLDER,
    HISTORY_FOLDER,
    PURGES_FOLDER,
    RUN_FILE,
    SETTINGS_FILE,
    RunFolder,
)
from fedfill.runs.versions import GROWING, record
from fedfill.settings.sharing import WITHHELD, HistorySettings, SharingSettings
from fedfill.storage.lock import sole_writer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pushed:
    rounds: int
    files: int  # newly sent
    remote: str
    published: bool  # to a Git remote
    withheld: list[str]  # of `captions` and `names`


def push(
    folder: RunFolder,
    remote: str | None,
    endpoint_url: str | None,
    git: str | None,
    captions: bool | None = None,
    names: bool | None = None,
) -> Pushed:
    """What `captions` and `names` leave open, the run's settings decide."""
    if endpoint_url and not remote:
        raise InputError("An endpoint belongs to a remote. Give --remote too.")
    require_sound(folder)
    folder.require_round(1)
    as_set, history = folder.settings().sharing, History(folder)
    shared = SharingSettings(
        captions=as_set.captions if captions is None else captions,
        names=as_set.names if names is None else names,
    )
    with history.writing():
        outbox = Outbox.read(folder, history)
        if not remote and not outbox.remotes:
            raise InputError("Say where to push, as in --remote s3://BUCKET/fedfill.")
        if git:
            publishing.set_origin(history.git, git)
            outbox.git = publishing.origin(history.git)
        record(folder, history)
        known = [each.url for each in history.remotes]
        url = make_default(history.root, remote or outbox.remotes[0], endpoint_url)
        vars(history).pop("remotes", None)  # they were read before this one was added
        if url in known and url not in outbox.remotes and git:
            outbox.sent += history.names()  # the history that they belong to is being replaced
        outbox.remotes = list(dict.fromkeys([url, *outbox.remotes]))
        outbox.save(folder)
        if not history.configured_throughout():
            history.rewrite(lambda version: version)  # DVC reads the remote from each version
        return send(folder, history, outbox, shared)


def push_as_set(folder: RunFolder, settings: HistorySettings) -> None:
    """At the end of a run, which a remote that is down must not fail."""
    if settings.enabled and settings.remote:
        try:
            push(folder, settings.remote, settings.endpoint_url, settings.git)
        except InputError as error:
            logger.warning("The history was not pushed; the next run will try again. %s", error)


def own_remotes(history: History, outbox: Outbox) -> list[Remote]:
    """The latest first. Those that came with a colleague's history are only ever read."""
    by_url = {remote.url: remote for remote in history.remotes}
    return [by_url[url] for url in outbox.remotes if url in by_url]


def send(folder: RunFolder, history: History, outbox: Outbox, shared: SharingSettings) -> Pushed:
    """What is purged leaves first. Then files arrive, Git points to them, and old ones leave."""
    redaction, remotes = Redaction.of(folder, shared), own_remotes(history, outbox)
    if shared != outbox.shared:
        outbox.checkpoints = {}
    mirror = Mirror(history, redaction, outbox.checkpoints)

    def erase(names: set[str]) -> None:
        for remote in remotes:
            remote.erase(names - mirror.names())
        outbox.sent = sorted(set(outbox.sent) - (names - mirror.names()))

    if (purges := len(read_purges(folder))) != outbox.purges:
        erase(erased_files(folder) | set(outbox.sent))
        outbox.purges = purges
    if published := bool(outbox.git) and outbox.git == publishing.origin(history.git):
        publishing.check_origin(history.git, mirror.git)
    outbox.shared, outbox.sent = shared, sorted({*outbox.sent, *mirror.names()})
    outbox.save(folder)
    missing = remotes[0].missing(mirror.at_hand())
    remotes[0].upload(missing, mirror.read)
    if published:
        publishing.publish(history.git, mirror.git)
        outbox.head = history.git.head()
    erase(set(outbox.sent))
    outbox.save(folder)
    return Pushed(history.rounds(), len(missing), remotes[0].url, published, redaction.withholds)


def pull(folder: RunFolder, git: str | None) -> list[str]:
    """Return the files that were written."""
    if not own_history(folder).git.head():
        if not git:
            raise InputError(f"{folder.url} has no history. Say where to get one, with --git URL.")
        if Path(folder.url).is_file() or set(folder.names()) - {HISTORY_FOLDER}:
            raise InputError(f"{folder.url} is not empty. Pull into a new folder.")
    with sole_writer(folder):
        claim_history(folder, pulling=True)
        with (history := History(folder)).writing():
            return _pull(folder, history, git)


def _pull(folder: RunFolder, history: History, git: str | None) -> list[str]:
    try:
        _take_news(folder, history, git)
    except InputError:
        if not history.git.head():
            shutil.rmtree(history.root)
            folder.discard(".gitignore")
        elif restored := restore(folder, history):
            logger.warning("Restored %d files from the history on this machine.", len(restored))
        raise
    written = restore(folder, history)
    if SETTINGS_FILE in written and not Outbox.read(folder, history).remotes:
        format_1.disown_remotes(folder)
    return written


def _take_news(folder: RunFolder, history: History, git: str | None) -> None:
    if git:
        publishing.set_origin(history.git, git)
    if not publishing.origin(history.git) or folder.rounds_reached() > history.rounds():
        return
    outbox, head = Outbox.read(folder, history), history.git.head()
    if head:
        outbox.save(folder)  # before a fetch makes this history look like a pulled one
    if not publishing.fetch_news(history.git):
        return
    if head not in (history.git.head(publishing.PUBLISHED), outbox.head or "none"):
        raise InputError(
            "This run and the Git remote have each gone their own way. Pull into a new folder."
        )
    if outbox.remotes and not _keeps_our_files(history):
        raise InputError(
            "The Git remote has news, but lacks captions or names that this run has, and that a"
            " pull would erase. Pull into a new folder."
        )
    publishing.adopt_news(history.git)
    vars(history).pop("remotes", None)
    if head:
        history.forget(history.objects.names() - history.names())  # what their purge has erased


def _keeps_our_files(history: History) -> bool:
    ours, theirs = history.version().listing, history.version(publishing.INCOMING).listing
    lasting = (*GROWING, BANS_FOLDER, PURGES_FOLDER, RUN_FILE)
    kept = all(theirs.get(path) == name for path, name in ours.items() if path.startswith(lasting))
    return kept and WITHHELD.encode() not in history.fetch(theirs[SETTINGS_FILE], SETTINGS_FILE)
