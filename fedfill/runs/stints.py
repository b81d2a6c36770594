"""stints/NNNN/: a scheduled run's plan, its verdict and its rollbacks. Each is written once."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, Field

from fedfill.runs.records import RunRecord
from fedfill.runs.run_folder import CHECKPOINT_FILE, STINTS_FOLDER, VERDICT_FILE, RunFolder
from fedfill.storage.store import Record
from fedfill.training.calibration import Calibration
from fedfill.training.tally import Tally

PLAN_FILE = "plan.json"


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
    calibration: Calibration | None = None  # the candidate's


class Reversal(Dated):
    """A rollback, or the undoing of one."""

    reason: str


@dataclass(frozen=True)
class Stint:
    number: int
    plan: Plan
    verdict: Verdict | None
    reversals: tuple[Reversal, ...] = ()  # each takes back the one before it
    withdrawn: bool = False  # as a site that may have shaped its model has left

    @property
    def checkpoint(self) -> str:
        """Only a promoted stint keeps one."""
        return stint_file(self.number, CHECKPOINT_FILE)

    @property
    def outcome(self) -> str:
        if self.withdrawn:
            return "withdrawn"
        if len(self.reversals) % 2:
            return "rolled back"
        return self.verdict.outcome if self.verdict else "unfinished"

    @property
    def reason(self) -> str:
        if self.withdrawn:
            return "A site that has left may have shaped its model."
        if not self.reversals:
            return self.verdict.reason if self.verdict else ""
        undone = "Its rollback was undone. " if self.outcome == "promoted" else ""
        return f"{undone}{self.reversals[-1].reason}".strip()

    @property
    def rounds(self) -> str:
        first = self.plan.first_round
        if not self.verdict:
            return f"from {first}"
        return f"{first} to {last}" if (last := self.verdict.last_round) >= first else "none"


def stint_file(number: int, name: str) -> str:
    return f"{STINTS_FOLDER}/{number:04}/{name}"


def reversal_file(number: int, earlier: int) -> str:
    """For the stint's reversal that follows so many earlier ones."""
    repeats, undoes = divmod(earlier, 2)
    name = "undo" if undoes else "rollback"
    return stint_file(number, f"{name}-{repeats + 1}.json" if repeats else f"{name}.json")


def read_stints(folder: RunFolder, record: RunRecord | None = None) -> list[Stint]:
    """By the folder's own record, unless one is given that it is about to have."""
    if not (present := set(folder.files(STINTS_FOLDER))):
        return []
    record = record or folder.record()

    def optional(key: str, kind: type[Record]) -> Record | None:
        return folder.load(key, kind) if key in present else None

    stints: list[Stint] = []
    while plan := optional(stint_file(number := len(stints) + 1, PLAN_FILE), Plan):
        verdict = optional(stint_file(number, VERDICT_FILE), Verdict)
        reversals: list[Reversal] = []
        while reversal := optional(reversal_file(number, len(reversals)), Reversal):
            reversals.append(reversal)
        promoted = verdict.model_round if verdict and verdict.outcome == "promoted" else None
        withdrawn = promoted is not None and record.is_undone(promoted)
        stints.append(Stint(number, plan, verdict, tuple(reversals), withdrawn))
    return stints


def good_stints(stints: list[Stint]) -> list[Stint]:
    """Oldest first. Each went on from the one before it, and the last holds the standing model."""
    return [stint for stint in stints if stint.outcome == "promoted"]


def standing_stint(stints: list[Stint]) -> Stint | None:
    return next(reversed(good_stints(stints)), None)


def restorable_stints(stints: list[Stint]) -> list[Stint]:
    """Those that were rolled back to the model that stands now. The latest rollback comes last."""
    standing = standing_stint(stints)
    removed = [each for each in stints if each.outcome == "rolled back"]
    found = [each for each in removed if standing and each.plan.parent == standing.number]
    return sorted(found, key=lambda each: each.reversals[-1].made)


def what_stands(stints: list[Stint]) -> str:
    standing = standing_stint(stints)
    return f"The model of stint {standing.number} stands." if standing else "No model stands."
