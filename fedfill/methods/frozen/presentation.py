"""What went into the head, and whether each site does better than alone."""

from pathlib import Path
from typing import Any

from fedfill.engine.presentation import Presentation, Summary
from fedfill.methods.frozen.records import Contest, Solved
from fedfill.runs.run_folder import RunFolder

MOST_NAMED = 10


class Solving(Presentation):
    template = Path(__file__).parent / "templates/panels.html"

    def view(self, folder: RunFolder) -> dict[str, Any]:
        return {"solution": Solved(**folder.summary()).solution}

    def findings(self, summary: Summary) -> list[str]:
        tested = {name: Contest(**each) for name, each in summary["sites_alone"].items()}
        solution = Solved(**summary).solution
        if not (contests := tested or (solution and solution.by_client)):
            return []
        if solution and len(solution.by_client) == 1:  # alone is then together
            return []
        data = "on their own test data" if tested else "in cross-validation"
        worse = sum(each.is_clearly_worse for each in contests.values())
        return [
            f"{worse or 'None'} of {len(contests)} clients would do clearly better alone, {data}."
        ]

    def notes(self, summary: Summary) -> list[str]:
        if Solved(**summary).noised_solution:
            return []
        if not (solution := Solved(**summary).solution):
            return ["Too few clients sent sums to solve the head, so it was trained from nothing."]
        notes = []
        if solution.withheld and summary.get("multi_label"):
            notes.append(
                f"{solution.withheld:,} labels are wrong in the sums, as fewer than a site's"
                " least_count of samples have the label, or lack it."
            )
        elif solution.withheld:
            notes.append(
                f"{solution.withheld:,} samples are not in the sums, as their site has fewer than"
                " its least_count of their class."
            )
        if absent := [name for name, count in solution.by_class.items() if not count]:
            notes.append(f"No client gave any sample of: {', '.join(absent[:MOST_NAMED])}.")
        return notes


PRESENTATION: Presentation = Solving()
