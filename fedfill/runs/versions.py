"""Deriving a run's history from its manifests. What one call fails to record, the next does."""

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import replace

from fedfill.base.errors import InputError
from fedfill.runs.damage import model_faults, refuse, round_of
from fedfill.runs.history.objects import Listing
from fedfill.runs.history.pairing import is_foreign, own_history
from fedfill.runs.history.repository import History, Version, tag
from fedfill.runs.pool.bans import erased_images
from fedfill.runs.pool.ledger import Ledger
from fedfill.runs.retention import Retention
from fedfill.runs.run_folder import (
    BANS_FOLDER,
    BLUEPRINT_FILE,
    CHECKPOINT_FILE,
    CLIENTS_FOLDER,
    MANIFEST_FILE,
    MODEL_FOLDER,
    PLUG_INS_FOLDER,
    PLUG_INS_INDEX,
    PROMOTED_FOLDER,
    PROMPTS_FILE,
    PURGES_FOLDER,
    RUN_FILE,
    SETTINGS_FILE,
    STINTS_FOLDER,
    SUMMARY_FILE,
    VERDICT_FILE,
    RunFolder,
    pool_file,
    round_file,
)
from fedfill.settings.sharing import HistorySettings
from fedfill.storage.store import PARTIAL, DamagedError

# A run only ever adds files to what the history holds of these.
GROWING = ("pool/", "rounds/", f"{STINTS_FOLDER}/", f"{CLIENTS_FOLDER}/")

logger = logging.getLogger(__name__)


class Keeper:
    """Of a run in progress, which damage stops, and a locked history or a full disk does not.

    It remembers what it has done, so that a late round costs what an early one does.
    """

    def __init__(self, folder: RunFolder, settings: HistorySettings) -> None:
        self._folder, self._settings, self._retention = folder, settings, Retention()
        self._history: History | None = None  # on S3, opening one unpacks all its commits
        self._ledger = Ledger()

    def keep(self, best: int | None = None) -> None:
        """The folder keeps the checkpoints of the latest and of the best round."""
        try:
            if self._settings.enabled:
                self._record()
        except DamagedError:
            raise
        except (InputError, OSError) as error:
            logger.warning(
                "The history is behind. The folder keeps every checkpoint until it has caught up."
                " %s",
                error,
            )
            return
        done = self._folder.rounds_done()
        if done and not self._settings.enabled:  # it is about to be the only one
            self._folder.read_intact(round_file(done, CHECKPOINT_FILE))
        self._retention.thin_folder(self._folder, best)

    def _record(self) -> None:
        history, self._history = self._history or History(self._folder), None
        with history.writing():
            record(self._folder, history, ledger=self._ledger)
            if keep := self._settings.keep_checkpoints:
                self._retention.thin_history(history, keep)
        self._history = history  # one that failed is not trusted again


def keep_versions(folder: RunFolder, settings: HistorySettings, best: int | None = None) -> None:
    """For a command that changes a run once."""
    Keeper(folder, settings).keep(best)


def record(
    folder: RunFolder,
    history: History,
    found: Mapping[int, str] | None = None,
    ledger: Ledger | None = None,
) -> None:
    """Add a version for each new round, and one more for whatever has happened since the last.

    `found` names, by round, checkpoints that are among the history's files already. A `ledger`
    from the last call saves replaying the rounds before.
    """
    recorded, done = history.rounds(), folder.rounds_done()
    latest = history.version() if recorded else Version({}, [])
    if recorded and is_foreign(folder, history, latest.listing):
        raise DamagedError(f"{history.place.url} is another run's. Repeat the command.")
    if done < recorded:
        raise folder.missing(round_file(done + 1, MANIFEST_FILE))
    if not done:
        return
    ledger = ledger if ledger and ledger.round <= recorded else Ledger()
    erased = erased_images(folder)
    standing, versions = _store(folder, history, _standing(folder)), []
    for number in range(recorded + 1, done + 1):
        new = [round_file(number, MANIFEST_FILE)]
        new += [pool_file(number)] if folder.manifest(number).pool.added else []
        others = {pool_file(0), pool_file(number), round_file(number, PROMPTS_FILE)}
        new += filter(folder.exists, sorted(others - {*new, *latest.listing}))
        if folder.exists(CLIENTS_FOLDER):
            kept = folder.kept_by(folder.manifest(number).cohort)
            new += [key for key in kept if key not in latest.listing]
        listing = _only(latest.listing, *GROWING) | _store(folder, history, new) | standing
        if folder.exists(key := round_file(number, CHECKPOINT_FILE)):
            listing[CHECKPOINT_FILE] = history.objects.put(folder.read_intact(key))
        elif found and found.get(number):
            listing[CHECKPOINT_FILE] = found[number]
        members = [m.id for m in ledger.advance(folder, number).pool() if m.id not in erased]
        versions.append((tag(number), latest := Version(listing, members)))
    history.add(versions)

    results = [SUMMARY_FILE, *_inside(folder, MODEL_FOLDER)] if folder.finished() else []
    results += [key for key in _inside(folder, STINTS_FOLDER) if key not in latest.listing]
    results += _inside(folder, PROMOTED_FOLDER)
    for key in (key for key in results if key.endswith(f"/{BLUEPRINT_FILE}")):
        start = key.removesuffix(BLUEPRINT_FILE)
        refuse(folder, [fault.inside(start) for fault in model_faults(folder / start)])
    listing = _only(latest.listing, *GROWING, CHECKPOINT_FILE)
    listing |= standing | _store(folder, history, results)
    if listing != latest.listing:
        subject = _subject(folder, history, listing, latest)
        history.add([(subject, replace(latest, listing=listing))])


def _subject(folder: RunFolder, history: History, listing: Listing, latest: Version) -> str:
    """A version with a stint's verdict, or with new plug-ins, is tagged with their number."""
    judged = [key for key in listing.keys() - latest.listing.keys() if key.endswith(VERDICT_FILE)]
    if judged:
        return f"stint-{int(max(judged).split('/')[1])}"
    if (index := f"{MODEL_FOLDER}/{PLUG_INS_FOLDER}/{PLUG_INS_INDEX}") in listing:
        name = f"plugins-{json.loads(folder.read(index))['version']}"
        if name not in history.tags():
            return name
    return f"after {tag(folder.rounds_done())}"


def checkpoint(folder: RunFolder, number: int) -> bytes:
    if folder.exists(key := round_file(number, CHECKPOINT_FILE)):
        return folder.read_intact(key)
    history = own_history(folder)
    name = history.checkpoints().get(number)
    if name and (name in history.objects or history.remotes):
        return history.fetch(name, f"the checkpoint of round {number}")
    kept = ", ".join(map(str, kept_checkpoints(folder, history))) or "none"
    raise InputError(
        f"The checkpoint of round {number} was not kept. Rounds that have one: {kept}."
    )


def secure_checkpoints(folder: RunFolder) -> None:
    """The next round deletes those in the folder, so the history's copies must be whole."""
    history = History(folder)
    for key in folder.files("rounds") if history.git.head() else ():
        if key.endswith(f"/{CHECKPOINT_FILE}") and round_of(key) <= history.rounds():
            history.objects.put(folder.read_intact(key))


def kept_checkpoints(folder: RunFolder, history: History) -> list[int]:
    """The rounds whose checkpoint is on this machine."""
    stored = {n for n, name in history.checkpoints().items() if name in history.objects}
    rounds = range(1, folder.rounds_done() + 1)
    return [n for n in rounds if n in stored or folder.exists(round_file(n, CHECKPOINT_FILE))]


def _standing(folder: RunFolder) -> list[str]:
    return [RUN_FILE, SETTINGS_FILE, *_inside(folder, BANS_FOLDER), *_inside(folder, PURGES_FOLDER)]


def _inside(folder: RunFolder, name: str) -> list[str]:
    hidden = re.compile(rf"/\.|{re.escape(PARTIAL)}$")
    return [key for key in folder.files(name) if not hidden.search(key)]


def _only(listing: Listing, *starts: str) -> Listing:
    return {path: name for path, name in listing.items() if path.startswith(starts)}


def _store(folder: RunFolder, history: History, paths: list[str]) -> Listing:
    return {path: history.objects.put(folder.read_intact(path)) for path in paths}
