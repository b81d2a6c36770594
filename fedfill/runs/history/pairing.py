"""Keeping a run with its own history.

DVC leaves `history/` out of a stage's output. So `dvc checkout` can put another run, or an earlier
state of this one, around a history that stays where it was.
"""

import json
import logging
import shutil
from contextlib import suppress
from glob import escape
from pathlib import Path

from fedfill.base.errors import InputError
from fedfill.runs.history.git import MAIN
from fedfill.runs.history.objects import Listing, md5
from fedfill.runs.history.repository import History, tag
from fedfill.runs.run_folder import (
    CHECKPOINT_FILE,
    EARLIER_FOLDER,
    HISTORY_FOLDER,
    MANIFEST_FILE,
    RUN_FILE,
    RunFolder,
    round_file,
)
from fedfill.storage import seal
from fedfill.storage.store import DamagedError, Store

logger = logging.getLogger(__name__)


def own_history(folder: RunFolder) -> History:
    """For reading, wherever it lies. It is empty if the run has none."""
    here, done = History(folder), folder.whole_rounds()
    here.require_readable()
    own = [] if is_foreign(folder, here) else [here]
    if not folder.s3 and (not own or here.rounds() < done):
        own += _set_aside_earlier(folder)
    return max(own, key=lambda each: min(each.rounds(), done)) if own else no_history(folder)


def no_history(folder: RunFolder) -> History:
    return History(folder, folder / f".no-{HISTORY_FOLDER}")


def claim_history(folder: RunFolder, pulling: bool = False) -> None:
    """Before writing: leave the run's own in `history/`, or none. What was there is kept."""
    own, here = own_history(folder), folder / HISTORY_FOLDER
    if own.place.url != here.url:
        if folder.exists(HISTORY_FOLDER):
            Path(here.url).rename(kept := _refuge(folder))
            logger.info("%s did not belong to this run. It is now %s.", here.url, kept)
        if own.git.head():
            is_in_use = (own.root.parent / RUN_FILE).exists()
            (shutil.copytree if is_in_use else shutil.move)(own.root, here.url)
            with suppress(OSError):
                own.root.parent.rmdir()
        own = History(folder)
    # A pull that was cut short leaves its history ahead too, and is about to catch up.
    if (revision := revision_of(folder, own)) != MAIN and not (pulling and own.git.has_remote()):
        shutil.copytree(own.root, kept := _refuge(folder))
        own.git.rewind(revision)
        logger.info("%s had later rounds than the run. They are now in %s.", here.url, kept)


def revision_of(folder: RunFolder, history: History) -> str:
    """The latest, unless the folder is the whole run as it once finished."""
    done = folder.whole_rounds()
    if done < history.rounds() and not folder.s3 and not folder.round(done + 1).files():
        with suppress(DamagedError):
            if folder.finished() and folder.exists(round_file(done, CHECKPOINT_FILE)):
                return f"{tag(done + 1)}^"
    return MAIN


def is_foreign(folder: RunFolder, history: History, listing: Listing | None = None) -> bool:
    """A run is known by its id, and a course of it by how long its last round took.

    A file without a seal may be damaged instead, so it does not decide alone.
    """
    if not history.git.head():
        return False
    listing = listing or history.version().listing
    manifests = (key for key in sorted(listing, reverse=True) if key.endswith(MANIFEST_FILE))
    signs = {RUN_FILE: "id", next(filter(folder.exists, manifests), MANIFEST_FILE): "seconds"}
    differing = {
        key: answer
        for key, field in signs.items()
        if (answer := _differs(folder, history, key, listing.get(key), field)) is not None
    }
    if any(answer and seal.seal_of(folder.read(key)) for key, answer in differing.items()):
        return True
    return any(differing.values()) and all(differing.values())


def _differs(
    folder: RunFolder, history: History, key: str, name: str | None, field: str
) -> bool | None:
    """None where damage leaves it open."""
    with suppress(DamagedError, KeyError, TypeError, ValueError):
        if name and md5(folder.read(key)) == name:
            return False
        if name:
            ours, theirs = folder.read_json(key), json.loads(history.fetch(name, key))
            if ours.get("round") == theirs.get("round"):
                return bool(ours[field] != theirs[field])
    return None


def _set_aside_earlier(folder: RunFolder) -> list[History]:
    """Those of this run, the latest first."""
    earlier, found = Path(folder.url).with_name(EARLIER_FOLDER), []
    for place in sorted(earlier.glob(f"{escape(folder.name)}-*/{HISTORY_FOLDER}"), reverse=True):
        with suppress(InputError):  # another run's damage is not this one's
            history = History(folder, Store(place))
            name = history.outputs(MAIN).get(RUN_FILE)
            same_id = _differs(folder, history, RUN_FILE, name, "id") is False
            if same_id and not is_foreign(folder, history):
                found.append(history)
    return found


def _refuge(folder: RunFolder) -> Path:
    place = folder.place_aside(f"{folder.url}/{HISTORY_FOLDER} is not this run's history")
    place.mkdir(mode=0o700)
    return place / HISTORY_FOLDER
