"""Putting a run's files back from its history."""

from collections.abc import Iterable

from fedfill.apps.curation.traces import erase_copies
from fedfill.base.progress import track
from fedfill.report.page import write_report
from fedfill.runs.damage import (
    FINAL,
    find_faults,
    history_faults,
    older_checkpoints,
    purged_names,
    recorded_files,
    refuse,
)
from fedfill.runs.history.objects import md5
from fedfill.runs.history.pairing import claim_history, own_history
from fedfill.runs.history.repository import History
from fedfill.runs.pool.bans import erased_files
from fedfill.runs.run_folder import (
    CHECKPOINT_FILE,
    DAMAGED_FOLDER,
    MANIFEST_FILE,
    PURGES_FOLDER,
    REPORT_FILE,
    RunFolder,
    now,
    round_file,
)
from fedfill.storage import seal


def require_sound(folder: RunFolder) -> None:
    """Before recording or erasing: check the folder, and every version in its history."""
    history = own_history(folder)
    refuse(folder, find_faults(folder, history) + history_faults(folder, history))
    claim_history(folder)


def restore(folder: RunFolder, history: History) -> list[str]:
    """Bring the folder up to its history's latest version, and return the files written."""
    folder.make_private()
    mender = Mender(folder, history)
    if folder.rounds_reached() > history.rounds():  # what it has changed since is kept
        faulty = {fault.path for fault in find_faults(folder, history)}
        listing = {
            key: name for key, name in recorded_files(folder, history).items() if key in faulty
        }
    else:
        listing = history.version().listing
        if checkpoint := listing.pop(CHECKPOINT_FILE, None):
            listing[round_file(history.rounds(), CHECKPOINT_FILE)] = checkpoint
    for key, name in older_checkpoints(folder, history).items():
        if key not in listing and md5(folder.read(key)) != name:
            mender.set_aside(key)  # it is read from the history from now on
    written = [
        key for key in track(in_order(listing), "Pulling") if mender.put_back(key, listing[key])
    ]
    for fault in (faults := find_faults(folder, history)):
        if fault.expendable:
            mender.set_aside(fault.path)
    if any(key.startswith(PURGES_FOLDER) for key in written):
        folder.remove(DAMAGED_FOLDER)
        erase_copies(folder)
        history.forget(erased_files(folder))
    refuse(folder, faults)
    if folder.finished() and (written or not folder.exists(REPORT_FILE)):
        write_report(folder)
    return written


def in_order(keys: Iterable[str]) -> list[str]:
    """A manifest makes its round count, so those come last."""
    return sorted(keys, key=lambda key: (key.endswith(MANIFEST_FILE), key))


class Mender:
    """What it replaces goes to damaged/TIME/, unless the history has it or a purge erased it."""

    def __init__(self, folder: RunFolder, history: History) -> None:
        self._folder, self._history, self._erased = folder, history, purged_names(folder)
        self.aside = folder / DAMAGED_FOLDER / now()

    def put_back(self, key: str, name: str) -> bool:
        """Return whether the file had to be written."""
        if self._folder.exists(key) and md5(content := self._folder.read(key)) == name:
            self._history.objects.put(content)  # in case the history's copy is the damaged one
            return False
        if name in self._erased:
            return False
        content = self._history.fetch(name, key)
        if not self._is_superseded(key):
            self._keep(key)
        self._folder.write(key, content)
        return True

    def set_aside(self, key: str) -> None:
        self._keep(key)
        self._folder.discard(key)

    def _is_superseded(self, key: str) -> bool:
        """A round's whole file differs only where its author has since withheld more, or less."""
        content = (
            self._folder.read(key) if key.startswith(FINAL) and self._folder.exists(key) else b""
        )
        return bool(seal.seal_of(content)) and not seal.is_broken(content)

    def _keep(self, key: str) -> None:
        if self._folder.exists(key):
            name = md5(content := self._folder.read(key))
            if name not in self._erased and self._history.objects.get(name) is None:
                self.aside.write(key, content)
