"""A final model's scores."""

from collections.abc import Mapping
from typing import Any

from fedfill.base import incidents
from fedfill.engine import validation
from fedfill.engine.run import Run
from fedfill.runs.records import share_right
from fedfill.training import metrics
from fedfill.training.classifier import Classifier
from fedfill.training.tally import NotFiniteError, Tally

MOST_NAMED = 5


def answered(run: Run, counts: Mapping[str, Tally]) -> dict[str, Tally]:
    """Raises if outputs were not finite. A few real sites that say so cannot stop a run."""
    if failing := sorted(name for name, tally in counts.items() if tally.unanswered):
        where = "at " + ", ".join(failing[:MOST_NAMED]) + " and others" * bool(failing[MOST_NAMED:])
        if not run.settings.sites.exchange or 2 * len(failing) >= len(counts):
            raise NotFiniteError.at(where)
        incidents.report(f"The model's outputs are not finite {where}, which the scores leave out.")
    return {name: tally for name, tally in counts.items() if not tally.unanswered}


def round_counts(run: Run, counts: Mapping[str, Tally]) -> dict[str, tuple[int, int]]:
    """For a round's manifest. A later round may yet have a score."""
    try:
        return {name: tally.counts for name, tally in answered(run, counts).items()}
    except NotFiniteError as error:
        incidents.report(str(error))
        return {}


def final_scores(
    run: Run, model: Classifier, tested: dict[str, Tally], validated: dict[str, Tally]
) -> dict[str, Any]:
    """From `data.test`, or else the sites' test parts, or else their validation data."""
    tested, validated = answered(run, tested), answered(run, validated)
    by_client = {name: tally.counts for name, tally in validated.items()}
    held_back = {"validation_accuracy": share_right(by_client.values()), "by_client": by_client}
    if run.data.test is not None:
        return (
            metrics.evaluate(model, run.data.test).model_dump() | {"scored_on": "test"} | held_back
        )
    validation.name_the_untested(run, tested)
    if counts := tested or validated:
        scores = metrics.evaluate_counts(counts, run.data.classes.names).model_dump()
    else:
        scores = metrics.unscored(run.data.classes.names)
        incidents.report(
            "The model is saved, but has no score: there is no data.test, and no site gave counts."
        )
    scored_on = "test" if tested else "validation" if validated else "nothing"
    return scores | {"scored_on": scored_on, "rounds_scored_on": "validation"} | held_back
