"""What belongs to a model's folder, and where its run is."""

import re

from fedfill.runs.run_folder import (
    BLUEPRINT_FILE,
    CLIENTS_FOLDER,
    MODEL_FOLDER,
    PROMOTED_FOLDER,
    RunFolder,
)
from fedfill.storage.store import PARTIAL, Store

IN_A_RUN = re.compile(rf"(.*)/(?:{MODEL_FOLDER}|{PROMOTED_FOLDER})(?:/{CLIENTS_FOLDER}/[^/]+)?")
NOT_ITS_OWN = re.compile(rf"^\.|/|{re.escape(PARTIAL)}$")


def run_around(model: Store) -> RunFolder | None:
    """Where its run would be, by its path."""
    return RunFolder(place[1] or "/") if (place := IN_A_RUN.fullmatch(model.url)) else None


def own_files(model: Store) -> list[str]:
    """Without plug-ins and clients' models. The last is the one that makes a folder a model."""
    keys = sorted(key for key in model.files() if not NOT_ITS_OWN.search(key))
    return sorted(keys, key=BLUEPRINT_FILE.__eq__)
