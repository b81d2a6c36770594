"""A copy of a run for others: its model, pool and records, redacted, and without its history."""

from fedfill.base.progress import track
from fedfill.runs.changes import clients_ever
from fedfill.runs.redaction import Redaction
from fedfill.runs.run_folder import (
    BANS_FOLDER,
    CHECKPOINT_FILE,
    HISTORY_FOLDER,
    MANIFEST_FILE,
    MODEL_FOLDER,
    PROMOTED_FOLDER,
    PROMPTS_FILE,
    PURGES_FOLDER,
    RUN_FILE,
    SETTINGS_FILE,
    STINTS_FOLDER,
    SUMMARY_FILE,
    RunFolder,
    pool_file,
    round_file,
)
from fedfill.storage.store import PARTIAL, Store

COPIES_FOLDER = "shared"
NOTE_FILE = "COPY.txt"
NOTE = b"A copy of a fedfill run, for sharing. `fedfill report` replaces it.\n"


def write_copy(folder: RunFolder, copy: Store) -> None:
    redaction, done = Redaction.of(folder), folder.rounds_done()
    keys = [RUN_FILE, SETTINGS_FILE, SUMMARY_FILE, round_file(done, CHECKPOINT_FILE), pool_file(0)]
    for number in range(1, done + 1):
        keys += [pool_file(number), *(round_file(number, n) for n in (PROMPTS_FILE, MANIFEST_FILE))]
    for name in (MODEL_FOLDER, PROMOTED_FOLDER, STINTS_FOLDER, BANS_FOLDER, PURGES_FOLDER):
        keys += [key for key in folder.files(name) if "/." not in key and not key.endswith(PARTIAL)]
    keys += folder.kept_by(sorted(clients_ever(folder)))
    copy.write(NOTE_FILE, NOTE)
    for key in track(list(filter(folder.exists, keys)), f"Copying {folder.name}"):
        copy.write(redaction.path(key), redaction.content(key, folder.read_intact(key)))


def is_copy(folder: Store) -> bool:
    """One in which somebody has gone on training is a run of its own."""
    return folder.exists(NOTE_FILE) and not folder.exists(HISTORY_FOLDER)
