"""The flags of the last audit, kept so that lists and the browser can filter by them."""

from typing import Literal

from pydantic import BaseModel

from fedfill.base.errors import InputError, require_known
from fedfill.runs.run_folder import INSPECTION_FOLDER, RunFolder

FLAGS_FILE = f"{INSPECTION_FOLDER}/flags.json"
FLAGS = {
    "wrong_label": "The scorer sees another class, and the model or similar images agree.",
    "clip_disagrees": "The scorer sees another class.",
    "model_disagrees": "The global model sees another class.",
    "near_duplicate": "It looks the same as an earlier image.",
    "blank": "It is almost one colour.",
}
# By flag, the column of an audit that says what was seen, and the words for one image.
SEEN = {
    "wrong_label": ("clip_label", "Likely a wrong label: it looks like {}."),
    "clip_disagrees": ("clip_label", "The scorer sees {}."),
    "model_disagrees": ("model_label", "The global model sees {}."),
    "near_duplicate": ("duplicate_of", "It looks the same as {}."),
}


class Flags(BaseModel):
    format: Literal[1] = 1
    run: str = ""  # its id, as `dvc checkout` can put another run around inspection/
    round: int
    images: dict[str, list[str]]  # by flag
    seen: dict[str, dict[str, str]] = {}  # by flag and image: the class, or the original's id

    def finding(self, flag: str, image: str) -> str:
        seen = self.seen.get(flag, {}).get(image)
        return SEEN[flag][1].format(seen) if seen else FLAGS[flag]

    def findings(self, image: str) -> dict[str, str]:
        return {flag: self.finding(flag, image) for flag in FLAGS if image in self.images[flag]}


def last_audit(folder: RunFolder) -> Flags | None:
    audit = folder.load(FLAGS_FILE, Flags) if folder.exists(FLAGS_FILE) else None
    return audit if audit and audit.run in ("", folder.record().id) else None


def flagged(folder: RunFolder, flag: str) -> dict[str, str]:
    """By image, what was found."""
    require_known("audit flag", flag, FLAGS)
    if (audit := last_audit(folder)) is None:
        raise InputError("The pool has not been audited yet. Run `fedfill pool audit` first.")
    return {image: audit.finding(flag, image) for image in audit.images[flag]}
