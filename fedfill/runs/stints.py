"""stints/NNNN/: a scheduled run's plan, its verdict and any rollback. Each is written once."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, Field

from fedfill.runs.run_folder import CHECKPOINT_FILE, STINTS_FOLDER, VERDICT_FILE, RunFolder
from fedfill.storage.store import Record
from fedfill.training.tally import Tally

PLAN_FILE = "plan.json"
ROLLBACK_FILE = "rollback.json"


class Dated(BaseModel):
    format: Literal[1] = 1
    made: datetime = Field(default_factory=partial(datetime.now, UTC))


class Plan(Dated):
    first_round: int
    parent: int | None  # the stint whose model was standing


class Verdict(Dated):
    outcome: Literal["promoted", "rejected", "cancelled"]
    reason: str
    last_round: int
    model_round: int | None = None
    metrics: dict[str, dict[str, float]] = {}  # of the candidate and the standing model
    tallies: dict[str, dict[str, Tally]] = {}  # likewise, then by site
    settings: dict[str, Any] = {}


class Rollback(Dated):
    reason: str


@dataclass(frozen=True)
class Stint:
    number: int
    plan: Plan
    verdict: Verdict | None
    rollback: Rollback | None

    @property
    def checkpoint(self) -> str:
        """Only a promoted stint keeps one."""
        return stint_file(self.number, CHECKPOINT_FILE)

    @property
    def outcome(self) -> str:
        if self.rollback:
            return "rolled back"
        return self.verdict.outcome if self.verdict else "unfinished"

    @property
    def reason(self) -> str:
        latest = self.rollback or self.verdict
        return latest.reason if latest else ""

    @property
    def rounds(self) -> str:
        first = self.plan.first_round
        if not self.verdict:
            return f"from {first}"
        return f"{first} to {last}" if (last := self.verdict.last_round) >= first else "none"


def stint_file(number: int, name: str) -> str:
    return f"{STINTS_FOLDER}/{number:04}/{name}"


def read_stints(folder: RunFolder) -> list[Stint]:
    present = set(folder.files(STINTS_FOLDER))

    def optional(key: str, kind: type[Record]) -> Record | None:
        return folder.load(key, kind) if key in present else None

    stints: list[Stint] = []
    while plan := optional(stint_file(number := len(stints) + 1, PLAN_FILE), Plan):
        verdict = optional(stint_file(number, VERDICT_FILE), Verdict)
        rollback = optional(stint_file(number, ROLLBACK_FILE), Rollback)
        stints.append(Stint(number, plan, verdict, rollback))
    return stints


def good_stints(stints: list[Stint]) -> list[Stint]:
    """Oldest first. Each went on from the one before it, and the last holds the standing model."""
    return [stint for stint in stints if stint.outcome == "promoted"]
