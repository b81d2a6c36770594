"""Verifying a run, and repairing it from its history."""

from fedfill.curation.traces import erase_copies
from fedfill.pool.bans import erased_files
from fedfill.pool.versions import GROWING
from fedfill.progress import track
from fedfill.report.page import write_report
from fedfill.storage.history.objects import md5
from fedfill.storage.history.repository import History
from fedfill.storage.run_folder import (
    CHECKPOINT_FILE,
    MANIFEST_FILE,
    PURGES_FOLDER,
    REPORT_FILE,
    RunFolder,
    round_file,
)


def require_sound(folder: RunFolder) -> None:
    for key in (*folder.files("rounds"), *folder.files("pool")):
        folder.read_intact(key)


def restore(folder: RunFolder, history: History) -> list[str]:
    """Bring the folder into line with its history, and return the files that were written."""
    ahead = folder.rounds_done() > history.rounds()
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
