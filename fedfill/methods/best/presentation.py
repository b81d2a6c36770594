"""What became of each step that `best` may take."""

from collections import Counter
from pathlib import Path
from typing import Any

from fedfill.engine.presentation import Presentation, Summary
from fedfill.methods.best.records import Weighed
from fedfill.methods.best.rehearsal import Rehearsed
from fedfill.runs.records import RoundRecord
from fedfill.runs.run_folder import RunFolder


class Kept(Presentation):
    template = Path(__file__).parent / "templates/panels.html"
    fine_tuning_steps = ("rehearse", "judge")

    def view(self, folder: RunFolder) -> dict[str, Any]:
        shares = (Rehearsed(**each.details).rehearsal_kept for each in folder.manifests())
        return {"kept": Counter(share for share in shares if share is not None)}

    def findings(self, summary: Summary) -> list[str]:
        if refit := Weighed(**summary).refit:
            return [refit.in_words()]
        if not (verdict := Weighed(**summary).synthetic):
            return list(filter(None, [summary.get("training_on")]))
        absent = [
            f"Of {name}, which no client holds, the model finds"
            f" {summary['by_class'][name]['recall']:.1%}, and a zero-shot one {recall:.1%}."
            for name, recall in summary["zero_shot_recall"].items()
        ]
        return [verdict.in_words(), *absent, *filter(None, [summary["training_on"]])]

    def uses_synthetic(self, summary: Summary) -> bool | None:
        verdict = Weighed(**summary).synthetic
        return verdict.used if verdict else None

    def set_aside(self, summary: Summary) -> str | None:
        verdict = Weighed(**summary).synthetic
        return "it" if verdict and verdict.finding == "useless" else None

    def progress(self, manifest: RoundRecord) -> list[str]:
        kept = Rehearsed(**manifest.details).rehearsal_kept
        return [] if kept is None else [f"kept {kept:4.0%} of the rehearsal"]


PRESENTATION = Kept()
