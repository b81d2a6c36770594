"""Whether the warm start was of use."""

from pathlib import Path
from typing import Any

from fedfill.engine.presentation import Presentation, Summary
from fedfill.methods.gpt_fl.records import Warmed, first_details
from fedfill.runs.records import RoundRecord
from fedfill.runs.run_folder import RunFolder


class Verdict(Presentation):
    template = Path(__file__).parent / "templates/panels.html"
    fine_tuning_steps = ("warm start", "probe")

    def view(self, folder: RunFolder) -> dict[str, Any]:
        return {"warm": Warmed(**first_details(folder)).warm_start}

    def news(self, manifest: RoundRecord, noun: str) -> list[str]:
        warm = Warmed(**manifest.details).warm_start
        return [warm.in_words(noun)] if warm else []

    def uses_synthetic(self, summary: Summary) -> bool | None:
        warm = Warmed(**summary).warm_start
        return warm.used if warm else None

    def set_aside(self, summary: Summary) -> str | None:
        warm = Warmed(**summary).warm_start
        return "its warm start" if warm and not warm.used else None


PRESENTATION: Presentation = Verdict()
