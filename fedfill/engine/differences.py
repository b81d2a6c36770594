"""How a run's new model differs from its earlier one. It is only reported, and steers nothing."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedfill.data.dataset import Dataset
from fedfill.data.labels import agree
from fedfill.engine import earlier_models, validation
from fedfill.engine.round import Round
from fedfill.engine.run import Run
from fedfill.engine.validation import SERVED, Models
from fedfill.runs.changes import earlier_model
from fedfill.runs.differences import Comparison, Difference, Differences, StartedFrom
from fedfill.runs.records import Change
from fedfill.runs.run_folder import BLUEPRINT_FILE, MODEL_FOLDER, PROMOTED_FOLDER
from fedfill.runs.sides import Sides
from fedfill.runs.usage import Usage
from fedfill.storage.store import Store
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.pairing import Paired
from fedfill.training.refitting import never_answered
from fedfill.training.tally import Tally

Known = NDArray[np.bool_]  # by class, whether the earlier model has it too


def differences(r: Round) -> Differences:
    """Once the new model is exported."""
    run, start = r.run, earlier_models.start_of(r.settings)
    change = _difference(run)
    if not change and not start:
        return Differences()
    record, first = run.folder.record(), run.start.first_round
    usage = Usage.read(run.folder, record.ancestors | ({run.id: first - 1} if first > 1 else {}))
    # A real site keeps a run's list itself, but is not told which model that started from.
    at_sites = bool(run.settings.sites.exchange)
    unseen = not start if at_sites else not usage.missing
    earlier = start if first == 1 else None
    if change and change.earlier_model:
        earlier = run.folder / change.earlier_model
    elif change and run.start.checkpoint:
        earlier = run.folder / PROMOTED_FOLDER
    is_there = earlier and earlier.exists(BLUEPRINT_FILE)  # a pulled run comes without it
    if not (earlier and is_there and earlier_models.reads_alike(earlier, run.classifier)):
        earlier = None
    listed = not at_sites and record.ancestors.keys().isdisjoint(usage.missing)
    return Differences(
        change=change,
        started_from=StartedFrom(listed=listed) if start else None,
        comparison=_compare(r, earlier, Sides(usage), unseen) if earlier else None,
    )


def _difference(run: Run) -> Difference | None:
    """Several changes count as one if no model was exported between them."""
    record, manifests, first = run.folder.record(), run.folder.manifests(), run.start.first_round
    since = [each for each in record.changes if each.first_round >= first]
    if since and (kept := since[-1].earlier_model):
        since = [each for each in record.changes if each.earlier_model == kept]
    elif not since and run.start.checkpoint and any(m.holdings for m in manifests[first - 1 :]):
        # Real sites' own news, in a scheduled run, which would have gone on without any.
        after = run.start.after_round or 0
        since = [Change(first_round=first, after_round=after, classes=record.classes.names)]
    if not since:
        return None
    undone = {number for each in since for number in each.undone}
    undone -= {n for each in record.changes if each not in since for n in each.undone}
    rewound = (each.first_round for each in since if each.pool_round is not None)
    before, now, kept = since[0].classes, record.classes.names, since[-1].earlier_model
    return Difference(
        after_round=min(each.after_round for each in since),
        rounds=len(manifests) - since[0].first_round + 1,
        added=[name for name in now if name not in before],
        removed=[name for name in before if name not in now],
        left=sorted({name for each in since for name in each.left}),
        gone=sorted({name for each in since for name in each.gone}),
        rounds_undone=len(undone),
        images_dropped=sum(len(manifests[number - 1].pool.withdrawn) for number in {*rewound}),
        earlier_model=earlier_model(kept) if kept else None,
    )


def _compare(r: Round, earlier: Store, sides: Sides, unseen: bool) -> Comparison | None:
    """A new class is left out, or a gain on it would hide a loss on the others."""
    run, classifier = r.run, r.run.classifier
    new, old = (
        earlier_models.weights_of(each, classifier, never_answered)
        for each in (run.folder / MODEL_FOLDER, earlier)
    )
    known = np.isin(run.data.classes.names, earlier_models.classes_of(earlier))
    part: Literal["test", "validation"] = "test"
    if (test := run.data.test) is not None:
        test = sides.scorable(test[known[test.labels]] if classifier.objective.exclusive else test)
        rights = (_right(classifier.with_weights(each), test, known) for each in (new, old))
        paired = Paired.of(next(rights), next(rights), test.groups())
    elif validation.is_all_noised(r) or not (known.all() or classifier.objective.exclusive):
        return None
    elif not (paired := _at_sites(r, new, old, known, test=True)).count:
        paired, part = _at_sites(r, new, old, known, test=False), "validation"
    if not paired.count:
        return None
    accuracy, earlier_accuracy = paired.accuracies
    return Comparison(
        count=paired.count,
        scored_on=part,
        accuracy=accuracy,
        earlier_accuracy=earlier_accuracy,
        better=paired.winner and ("new" if paired.winner == "first" else "earlier"),
        p_value=paired.p_value,
        paired=test is not None,
        shared_classes_only=not known.all(),
        unseen=unseen,
    )


def _right(model: Classifier, test: Dataset, known: Known) -> NDArray[np.bool_]:
    said, labels = model.objective.predict(model.logits(test.pixels)), test.labels
    return agree(said, labels) if labels.ndim == 1 else agree(said[:, known], labels[:, known])


def _at_sites(r: Round, new: Weights, old: Weights, known: Known, test: bool) -> Paired:
    """Sites tell only totals. So this has the two disagree as often as those allow."""

    def ask(weights: Weights) -> dict[str, Tally]:
        replies = validation.gather(r, r.given(Models(models={SERVED: weights})), test).result()
        return validation.by_model(replies, [SERVED])[SERVED]

    def counts(tally: Tally) -> tuple[int, int]:
        if known.all():
            return tally.counts
        return int(np.dot(tally.right, known)), int(np.dot(tally.seen, known))

    ours, theirs = ask(new), ask(old)
    same = (n for n in ours.keys() & theirs.keys() if ours[n].seen == theirs[n].seen)
    rows = [(counts(ours[name])[0], *counts(theirs[name])) for name in same]
    first, second, seen = map(sum, zip((0, 0, 0), *rows, strict=True))
    both = max(0, first + second - seen)
    neither = seen - first - second + both
    return Paired(both=both, only_first=first - both, only_second=second - both, neither=neither)
