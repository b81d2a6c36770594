"""The flags of the last audit, kept so that lists and the browser can filter by them."""

from typing import Literal

from pydantic import BaseModel

from fedfill.base.errors import InputError, require_known
from fedfill.runs.run_folder import INSPECTION_FOLDER, RunFolder

FLAGS_FILE = f"{INSPECTION_FOLDER}/flags.json"
FLAGS = {
    "blank": "almost one colour",
    "near_duplicate": "looks the same as an earlier image",
    "clip_disagrees": "the scorer takes it for another class",
    "model_disagrees": "the global model takes it for another class",
    "wrong_label": "the scorer does, and the global model or its neighbours agree",
}


class Flags(BaseModel):
    format: Literal[1] = 1
    run: str = ""  # its id, as `dvc checkout` can put another run around inspection/
    round: int
    images: dict[str, list[str]]  # by flag


def last_audit(folder: RunFolder) -> Flags | None:
    audit = folder.load(FLAGS_FILE, Flags) if folder.exists(FLAGS_FILE) else None
    return audit if audit and audit.run in ("", folder.record().id) else None


def flagged(folder: RunFolder, flag: str) -> list[str]:
    require_known("audit flag", flag, FLAGS)
    if (audit := last_audit(folder)) is None:
        raise InputError("The pool has not been audited yet. Run `fedfill pool audit` first.")
    return audit.images[flag]
