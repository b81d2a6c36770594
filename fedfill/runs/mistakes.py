"""The test samples that a model gets most wrong. They are real, so only the owner sees them."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from fedfill.runs.run_folder import INSPECTION_FOLDER, RunFolder

MISTAKES_FILE = f"{INSPECTION_FOLDER}/mistakes.json"  # where no push looks


class Mistake(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    name: str  # of its file or row, unless it is a known patient's
    truth: list[str]
    answer: list[str]
    score: float  # that the model gave the truth
    picture: bytes  # a JPEG of what the model saw


class Mistakes(BaseModel):
    format: Literal[1] = 1
    # `dvc checkout` can put another run around inspection/, or an earlier state of this one.
    run: str
    rounds: int
    worst: list[Mistake]
    of_worst_class: list[Mistake]

    @classmethod
    def read(cls, folder: RunFolder) -> Self | None:
        if not folder.exists(MISTAKES_FILE):
            return None
        found = folder.load(MISTAKES_FILE, cls)
        is_current = (found.run, found.rounds) == (folder.record().id, folder.rounds_done())
        return found if is_current and found.worst else None
