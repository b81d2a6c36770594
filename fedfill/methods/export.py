"""The final model, and its scores."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from fedfill import incidents
from fedfill.data.dataset import Dataset
from fedfill.federation.run import Run
from fedfill.methods import memory, validation
from fedfill.methods.global_state import GlobalState
from fedfill.methods.hpfl.store import PlugInStore
from fedfill.storage.message import Message
from fedfill.storage.records import share_right
from fedfill.storage.run_folder import MODEL_FOLDER
from fedfill.training import metrics
from fedfill.training.classifier import Classifier
from fedfill.training.export import save_model
from fedfill.training.tally import Tally


def export_model(run: Run, checkpoint: Message) -> dict[str, Any]:
    state = GlobalState.from_message(checkpoint)
    classifier = run.classifier.with_weights(state.served)
    save_backbone(run, classifier)
    tallies = validation.score_now(run, {validation.SERVED: state.served})[validation.SERVED]
    tested = validation.score_at_the_end(run, state.served)
    return final_scores(run, classifier, tested, tallies) | {
        "validation_accuracy": share_right(tally.counts for tally in tallies.values()),
        "by_client": {name: tally.counts for name, tally in tallies.items()},
        "own_models": run.data.test and _own_models(run, state, run.data.test),
    }


def final_scores(
    run: Run, model: Classifier, tested: dict[str, Tally], validated: dict[str, Tally]
) -> dict[str, Any]:
    """From `data.test`, or else the sites' test parts, or else their validation data."""
    if run.data.test is not None:
        return metrics.evaluate(model, run.data.test).model_dump() | {"scored_on": "test"}
    validation.name_the_untested(run, tested)
    if counts := tested or validated:
        scores = metrics.evaluate_counts(counts, run.data.classes.names).model_dump()
    else:
        scores = metrics.unscored(run.data.classes.names)
        incidents.report(
            "The model is saved, but has no score: there is no data.test, and no site gave counts."
        )
    scored_on = "test" if tested else "validation" if validated else "nothing"
    return scores | {"scored_on": scored_on, "rounds_scored_on": "validation"}


def save_backbone(run: Run, classifier: Classifier) -> None:
    """The plug-ins of an earlier model go with it."""
    save_model(classifier, folder := run.folder / MODEL_FOLDER)
    if (store := PlugInStore(folder, classifier)).stale:
        store.publish(store.index.settings)


def _own_models(run: Run, state: GlobalState, test: Dataset) -> dict[str, Any] | None:
    """Means over the simulated clients that keep layers. A domain is scored by its own clients."""
    overall, by_domain = [], defaultdict(list)
    for name, data in run.data.clients.items():
        kept = memory.stored(run.folder.client(name), state.remembered.get(name))
        if kept and (own := kept.part(memory.OWN)):
            scores = metrics.evaluate(run.classifier.with_weights(state.served | own), test)
            overall.append(scores.accuracy)
            for domain in sorted(scores.by_domain.keys() & set(data.train.domains)):
                by_domain[str(domain)].append(scores.by_domain[domain].accuracy)
    means = {domain: fmean(accuracies) for domain, accuracies in by_domain.items()}
    return {"accuracy": fmean(overall), "by_domain": means} if overall else None
