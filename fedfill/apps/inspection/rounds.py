"""The table of a run's versions."""

import pandas as pd

from fedfill.runs.damage import require_intact
from fedfill.runs.history.pairing import own_history
from fedfill.runs.history.repository import tag
from fedfill.runs.pool.bans import erased_images
from fedfill.runs.run_folder import RunFolder
from fedfill.runs.versions import kept_checkpoints

COLUMNS = ["round", "tag", "images", "added", "reused", "removed", "accuracy", "checkpoint"]


def list_versions(folder: RunFolder) -> pd.DataFrame:
    """Purged images count in no version. `tag` is empty where the history lacks the round."""
    require_intact(folder, "rounds/", "purges/")
    history = own_history(folder)
    tags, kept = history.git.tags(), kept_checkpoints(folder, history)
    erased, members, rows = erased_images(folder), set[str](), []
    for manifest in folder.manifests():
        change, number = manifest.pool, manifest.round
        added = change.added.keys() - erased
        removed = (members | added | set(change.restored)) & {*change.dropped, *change.withdrawn}
        members = (members | added | set(change.restored) - erased) - removed
        name = tag(number) if tag(number) in tags else None
        counts = len(members), len(added), len(set(change.reused) - erased), len(removed)
        rows.append((number, name, *counts, manifest.accuracy, number in kept))
    return pd.DataFrame(rows, columns=COLUMNS)
