"""How a method shows its own part of a run. A method needs none of this to get a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedfill.runs.records import RoundRecord
from fedfill.runs.run_folder import RunFolder

Summary = Mapping[str, Any]  # summary.json, with what the method's `export` returned


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1%}"


@dataclass(frozen=True)
class Table:
    caption: str  # in Markdown; the cells are escaped
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Figure:
    """A share in summary.json, which metrics.json and comparisons show beside the accuracy."""

    key: str
    decisive: bool = False  # recipes are set against each other by it, and not by accuracy
    start_of: tuple[str, str] | None = None  # another figure before training, and what to call it


@dataclass(frozen=True)
class Breakdown:
    """Shares by condition and column, which a comparison averages over seeds."""

    title: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)  # each one's heading, by its key
    rows: Mapping[str, Mapping[str, float | None]] = field(default_factory=dict)


class Presentation:
    # Jinja blocks, which replace those of report/templates/report.html or add to their `super()`.
    template: Path | None = None
    figures: Sequence[Figure] = ()
    fine_tuning_steps: Sequence[str] = ()  # whose time counts as `seconds_fine_tuning` in costs.csv

    def view(self, folder: RunFolder) -> dict[str, Any]:
        """Values for the template. For a page that is to be sent, the folder is redacted."""
        return {}

    def progress(self, manifest: RoundRecord) -> list[str]:
        """A few words each, for the round's line in the terminal."""
        return []

    def news(self, manifest: RoundRecord, noun: str) -> list[str]:
        """Whole lines, to go before it."""
        return []

    def artifacts(self, manifest: RoundRecord, classes: Sequence[str]) -> dict[str, Table]:
        """Of the latest round, by their keys in Prefect. No caption or prompt may go there."""
        return {}

    def findings(self, summary: Summary) -> list[str]:
        """What a run has to say besides its accuracy."""
        return []

    def for_the_card(self, summary: Summary) -> list[str]:
        """Findings that travel with the model, and so tell nothing of any one site."""
        return []

    def notes(self, summary: Summary) -> list[str]:
        """What went less well than the accuracy would suggest."""
        return []

    def breakdown(self, summary: Summary) -> Breakdown | None:
        return None

    def uses_synthetic(self, summary: Summary) -> bool | None:
        """Whether its part of the run put synthetic data into the model, if it has a say."""
        return None

    def set_aside(self, summary: Summary) -> str | None:
        """What the run left out, if it found its synthetic data useless."""
        return None
