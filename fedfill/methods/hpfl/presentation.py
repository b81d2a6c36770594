"""How the plug-ins did."""

from pathlib import Path
from typing import Any

from fedfill.engine.presentation import Breakdown, Presentation, Summary
from fedfill.methods.hpfl.figures import TITLES, Figures
from fedfill.runs.run_folder import RunFolder


class PlugIns(Presentation):
    template = Path(__file__).parent / "templates/panels.html"

    def view(self, folder: RunFolder) -> dict[str, Any]:
        return {"plug_ins": _figures(folder.summary()), "plug_in_titles": TITLES}

    def findings(self, summary: Summary) -> list[str]:
        return [figures.in_words()] if (figures := _figures(summary)) else []

    def breakdown(self, summary: Summary) -> Breakdown | None:
        if not (figures := _figures(summary)):
            return None
        rows = {name: row.model_dump(include={*TITLES}) for name, row in figures.rows().items()}
        return Breakdown("Plug-ins", TITLES, rows)


def _figures(summary: Summary) -> Figures | None:
    return Figures(**found) if (found := summary.get("plug_ins")) else None


PRESENTATION = PlugIns()
