"""model/origin.json: which run made a model, when, with which release and from what data."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, NonNegativeInt

from fedfill.runs.records import RunId
from fedfill.runs.run_folder import BLUEPRINT_FILE, WEIGHTS_DIGEST
from fedfill.storage.store import Store

ORIGIN_FILE = "origin.json"
CARD_FILE = "README.md"


class Origin(BaseModel):
    """Where a model comes from. It is a file apart, so that a date never changes the weights."""

    format: Literal[1] = 1
    run: RunId
    rounds: NonNegativeInt  # that the run had by then
    ancestors: dict[RunId, NonNegativeInt] = {}  # likewise, of the runs that it started from
    made: datetime
    release: str
    data: str | None  # a digest; None where it would show whether one patient is there
    weights_sha256: str | None  # None where the model is a text

    @property
    def lineage(self) -> dict[str, int]:
        return self.ancestors | {self.run: self.rounds}


def read_origin(model: Store) -> Origin | None:
    """None for a model of an earlier release, and for one whose weights have been exchanged."""
    if not model.exists(ORIGIN_FILE):
        return None
    origin, digest = model.load(ORIGIN_FILE, Origin), model.read_json(BLUEPRINT_FILE)
    return origin if origin.weights_sha256 == digest.get(WEIGHTS_DIGEST) else None
