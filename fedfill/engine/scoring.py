"""A final model's scores."""

from typing import Any

from fedfill.base import incidents
from fedfill.engine import validation
from fedfill.engine.run import Run
from fedfill.runs.records import share_right
from fedfill.training import metrics
from fedfill.training.classifier import Classifier
from fedfill.training.tally import Tally


def final_scores(
    run: Run, model: Classifier, tested: dict[str, Tally], validated: dict[str, Tally]
) -> dict[str, Any]:
    """From `data.test`, or else the sites' test parts, or else their validation data."""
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
