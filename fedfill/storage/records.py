"""The JSON files of a run folder. docs/formats.md describes them."""

from typing import Any, Literal

from pydantic import BaseModel

from fedfill.data.classes import ClassMap
from fedfill.data.simulation import Holdings


class ForkPoint(BaseModel):
    run: str
    round: int


class RunRecord(BaseModel):
    """run.json: what the run was started on. It never changes."""

    format: Literal[1] = 1
    kind: Literal["image-classifier"] = "image-classifier"
    classes: ClassMap
    clients: dict[str, Holdings]
    images_skipped: int
    inputs: dict[str, str]  # digests of the data, and of a gallery
    code: str
    forked_from: ForkPoint | None = None


class PoolChange(BaseModel):
    """What a round did to the pool. No file repeats the whole pool for every round."""

    added: dict[str, str] = {}  # each new image's id and class, oldest first
    reused: list[str] = []
    delivered: dict[str, list[str]] = {}  # by client
    dropped: list[str] = []  # for being beyond their class's cap
    withdrawn: list[str] = []  # from the pool and from clients, by a ban or a purge
    bans: list[str] = []  # those that took effect
    size: int = 0


class RoundRecord(BaseModel):
    """rounds/NNNN/manifest.json. Writing it is what makes the round count."""

    format: Literal[1] = 1
    round: int
    cohort: list[str]
    excluded: dict[str, str]  # client, and why its update was left out
    skipped: bool  # no update was usable, so the model stayed as it was
    accuracy: float  # on the test data; reported, never acted on
    seconds: float
    seconds_by_step: dict[str, float]
    pool: PoolChange
    details: dict[str, Any] = {}  # the method's own
