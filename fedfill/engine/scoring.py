"""A final model's scores."""

from collections.abc import Mapping
from typing import Any

from fedfill.base import incidents
from fedfill.engine import noised_scores, validation
from fedfill.engine.noised_scores import Rivals
from fedfill.engine.round import Round
from fedfill.engine.run import Run
from fedfill.engine.validation import SERVED
from fedfill.runs.records import share_right
from fedfill.training import metrics
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.tally import NotFiniteError, Tally

MOST_NAMED = 5
WIDEST_MARGIN = 0.15  # of a noised score that still says something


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
    if not counts and not run.settings.privacy.weights_epsilon:
        incidents.report(
            "The model is saved, but has no score: there is no data.test, and no site gave counts."
        )
    scored_on = "test" if tested else "validation" if validated else "nothing"
    return scores | {"scored_on": scored_on, "rounds_scored_on": "validation"} | held_back


def noised_final_score(
    r: Round, weights: Weights, scores: dict[str, Any], share: float
) -> dict[str, Any]:
    """Where an ε allows no exact count. It is kept apart from the scores that have no noise."""
    if not validation.is_all_noised(r):
        return {}
    part = "test" if validation.sites_test(r.run) else "validation"
    op = noised_scores.TEST if part == "test" else noised_scores.VALIDATE
    showing = noised_scores.show(r, r.given(Rivals(models={SERVED: weights})), share, op).result()
    if showing and (score := showing.score(SERVED)).margin <= WIDEST_MARGIN:
        return {"noised_score": score.model_dump() | {"scored_on": part}}
    if scores["scored_on"] == "nothing":
        why = "noise would swamp the sites' counts" if showing else "no site could give counts"
        incidents.report(f"The model is saved, but has no score: there is no data.test, and {why}.")
    return {}
