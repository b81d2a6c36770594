"""How much of each rehearsal validation kept."""

from collections import Counter
from pathlib import Path
from typing import Any

from fedfill.engine.presentation import Presentation
from fedfill.methods.best.rehearsal import Rehearsed
from fedfill.runs.records import RoundRecord
from fedfill.runs.run_folder import RunFolder


class Kept(Presentation):
    template = Path(__file__).parent / "templates/panels.html"
    fine_tuning_steps = ("rehearse", "judge")

    def view(self, folder: RunFolder) -> dict[str, Any]:
        shares = (Rehearsed(**each.details).rehearsal_kept for each in folder.manifests())
        return {"kept": Counter(share for share in shares if share is not None)}

    def progress(self, manifest: RoundRecord) -> list[str]:
        kept = Rehearsed(**manifest.details).rehearsal_kept
        return [] if kept is None else [f"kept {kept:4.0%} of the rehearsal"]


PRESENTATION = Kept()
