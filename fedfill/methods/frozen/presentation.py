"""What went into the head, and whether each site does better than alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedfill.engine.presentation import Presentation, Summary
from fedfill.methods.frozen.records import Contest, Gain, Solution, Solved
from fedfill.runs.run_folder import RunFolder

MOST_NAMED = 10
UNSEEN = "At a client that it never saw, the solved head"


class Solving(Presentation):
    template = Path(__file__).parent / "templates/panels.html"

    def view(self, folder: RunFolder) -> dict[str, Any]:
        return {"solution": Solved(**folder.summary()).solution}

    def findings(self, summary: Summary) -> list[str]:
        solution = Solved(**summary).solution
        left_out = [*_never_seen(solution), *_clear_gains(solution)] if solution else []
        return [*self._against_alone(summary, solution), *left_out]

    def for_the_card(self, summary: Summary) -> list[str]:
        solution = Solved(**summary).solution
        return [_of_all(solution.unseen)] if solution and solution.unseen else []

    def _against_alone(self, summary: Summary, solution: Solution | None) -> list[str]:
        tested = {name: Contest(**each) for name, each in summary["sites_alone"].items()}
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


def _of_all(unseen: Gain) -> str:
    return f"{UNSEEN} gets {unseen.without:.1%} right, against {unseen.together:.1%} once it has."


def _never_seen(solution: Solution) -> Iterator[str]:
    own = solution.never_seen()
    name = min(own, key=lambda each: own[each].without) if len(own) > 1 else None
    if whole := solution.unseen:
        worst = name and (
            f" It does worst at {name}: {own[name].without:.1%} of {own[name].seen:,}, against"
            f" {own[name].together:.1%}."
        )
        yield _of_all(whole) + (worst or "")
    elif name:
        yield (
            f"{UNSEEN} does worst at {name}: a balanced accuracy of {own[name].without:.1%},"
            f" against {own[name].together:.1%} once it has."
        )


def _clear_gains(solution: Solution) -> Iterator[str]:
    gains = sorted(solution.partners.items(), key=lambda pair: -abs(pair[1].overall.points))
    for sign, verdict in ((1, "worse"), (-1, "better")):
        if clear := [
            f"{name} ({abs(own.overall.points):.1f} points)"
            for name, own in gains
            if own.overall.clear_sign == sign
        ]:
            yield f"The solved head is clearly {verdict} without {' or '.join(clear[:MOST_NAMED])}."


PRESENTATION: Presentation = Solving()
