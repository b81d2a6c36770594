"""A final model's scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedfill.base import incidents
from fedfill.data.dataset import Dataset
from fedfill.engine import noised_scores, validation
from fedfill.engine.mistakes import keep_mistakes
from fedfill.engine.noised_scores import Rivals
from fedfill.engine.round import Round
from fedfill.engine.run import Run
from fedfill.engine.validation import SERVED, Models, Scores
from fedfill.runs.records import share_right
from fedfill.training import metrics
from fedfill.training.census import Census
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.evidence import Evidence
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


def score_final_model(r: Round, model: Classifier) -> dict[str, Any]:
    """Only the part that the scores are to come from is asked for a census."""
    run, tested = r.run, {}
    plain = Models(models={SERVED: model.weights()})
    detailed = plain.but(detailed=True, temperature=model.temperature)
    if validation.sites_test(run):
        tested = validation.gather(r, r.given(detailed), test=True).result()
    has_test = run.data.test is not None or any(each.of(SERVED) for each in tested.values())
    validated = validation.gather(r, r.given(plain if has_test else detailed)).result()
    return final_scores(run, model, tested, validated)


def final_scores(
    run: Run, model: Classifier, at_tests: Mapping[str, Scores], at_validation: Mapping[str, Scores]
) -> dict[str, Any]:
    """From `data.test`, or else the sites' test parts, or else their validation data."""
    tested, validated = (
        answered(run, validation.by_model(each, [SERVED])[SERVED])
        for each in (at_tests, at_validation)
    )
    by_client = {name: tally.counts for name, tally in validated.items()}
    held_back = {"validation_accuracy": share_right(by_client.values()), "by_client": by_client}
    if run.data.test is not None:
        return _on_test_data(run, model, run.data.test) | {"scored_on": "test"} | held_back
    validation.name_the_untested(run, tested)
    counts, classes = tested or validated, run.data.classes.names
    evidence = _evidence(model, counts, at_tests if tested else at_validation)
    if counts:
        scores = metrics.evaluate_counts(counts, classes, evidence).model_dump()
    else:
        scores = metrics.unscored(classes)
    scores["evidence"] = evidence and evidence.model_dump(mode="json")
    if not counts and not run.settings.privacy.weights_epsilon:
        incidents.report(
            "The model is saved, but has no score: there is no data.test, and no site gave counts."
        )
    scored_on = "test" if tested else "validation" if validated else "nothing"
    return scores | {"scored_on": scored_on, "rounds_scored_on": "validation"} | held_back


def _on_test_data(run: Run, model: Classifier, test: Dataset) -> dict[str, Any]:
    logits, classes = model.logits(test.pixels), model.blueprint.classes
    scores = metrics.evaluate_logits(logits, test, classes).model_dump()
    keep_mistakes(run.folder, model, logits, test)
    domains = ((str(name), test.domains == name) for name in np.unique(test.domains))
    censuses = (
        (n, Census.of(model.objective, logits[own], test.labels[own])) for n, own in domains
    )
    return scores | {"evidence": Evidence.of(censuses, classes).model_dump(mode="json")}


def _evidence(
    model: Classifier, counts: Mapping[str, Tally], replies: Mapping[str, Scores]
) -> Evidence | None:
    if not any(replies[name].census for name in counts):
        return None
    exclusive = model.objective.exclusive
    found = {n: Census.believed(replies[n].census, tally, exclusive) for n, tally in counts.items()}
    for name in (name for name, census in found.items() if not census):
        incidents.report(f"{name}'s census is impossible, so the evidence leaves it out.")
    believed = [(name, census) for name, census in found.items() if census]
    return Evidence.of(believed, model.blueprint.classes) if believed else None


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
