"""How good a classifier is: overall, by class and by domain."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel

from fedfill.base.hardware import ALL_THREADS, use_threads
from fedfill.data.dataset import Dataset
from fedfill.data.labels import Labels, members
from fedfill.data.names import in_table_order
from fedfill.training.classifier import Classifier, evaluation_batch
from fedfill.training.evidence import Evidence, Findings, auroc
from fedfill.training.objectives import AnyOfLabels, OneOfClasses
from fedfill.training.tally import NotFiniteError, Tally
from fedfill.training.winograd import winograd

_cores = ThreadPoolExecutor(ALL_THREADS)


class ClassScores(BaseModel):
    """One class against the rest. A score is None where the data leaves it undefined."""

    count: int
    recall: float | None
    precision: float | None
    auroc: float | None


class Scores(BaseModel):
    """Precision and AUROC are plain means over the classes that are present.

    With several labels, an answer is accurate only if all are right, and the balanced accuracy is
    the mean of each label's sensitivity and specificity.
    """

    accuracy: float
    count: int
    balanced_accuracy: float | None  # None if a class is absent, as it would speak for that too
    recall: float | None
    precision: float
    auroc: float | None
    by_class: dict[str, ClassScores]


class Evaluation(Scores):
    mean_domain_accuracy: float
    by_domain: dict[str, Scores]


def evaluate(classifier: Classifier, data: Dataset) -> Evaluation:
    return evaluate_logits(classifier.logits(data.pixels), data, classifier.blueprint.classes)


def evaluate_logits(logits: torch.Tensor, data: Dataset, classes: Sequence[str]) -> Evaluation:
    if spoilt := int((~logits.isfinite().all(1)).sum()):
        raise NotFiniteError.at(f"for {spoilt:,} of {len(logits):,} samples")
    # No threshold changes the order of a label's scores, and the outputs are already less theirs.
    objective = AnyOfLabels(torch.zeros(())) if data.labels.ndim == 2 else OneOfClasses()
    probabilities, by_domain = objective.probabilities(logits.double()).numpy(), {}
    for domain in np.unique(data.domains):
        rows = data.domains == domain
        by_domain[str(domain)] = score(probabilities[rows], data.labels[rows], classes)
    return _evaluation(score(probabilities, data.labels, classes), by_domain)


def evaluate_counts(
    by_site: Mapping[str, Tally], classes: Sequence[str], evidence: Evidence | None = None
) -> Evaluation:
    """Each site stands for a domain. An AUROC needs `evidence` of the same samples."""

    def scores(tally: Tally, own: Findings | None) -> Scores:
        known = own.by_class if own and own.count == tally.counts[1] else {}
        return _scores(tally, classes, [known[name].auroc if known else None for name in classes])

    found, total = evidence.by_domain if evidence else {}, Tally.total(by_site.values())
    by_domain = {name: scores(each, found.get(name)) for name, each in by_site.items()}
    return _evaluation(scores(total, evidence.pooled if evidence else None), by_domain)


def unscored(classes: Sequence[str]) -> dict[str, Any]:
    """An evaluation's entries, where there is nothing to make one from."""
    unseen = ClassScores(count=0, recall=None, precision=None, auroc=None).model_dump()
    empty = {"count": 0, "by_class": dict.fromkeys(classes, unseen), "by_domain": {}}
    return dict.fromkeys(Evaluation.model_fields) | empty


def tally(classifier: Classifier, data: Dataset) -> Tally:
    return classifier.objective.count(classifier.logits(data.pixels), data.labels)


def tally_on_all_cores(classifier: Classifier, data: Dataset) -> Tally:
    """A batch on each core is much quicker than each batch on all of them."""
    if classifier.device.type != "cpu":
        return tally(classifier, data)
    size = evaluation_batch(data.pixels)

    def predict(start: int) -> torch.Tensor:
        use_threads(1)
        return classifier.logits(data.pixels[start : start + size])

    with winograd(classifier):
        outputs = torch.cat(list(_cores.map(predict, range(0, len(data), size))))
    return classifier.objective.count(outputs, data.labels)


def score(probabilities: NDArray[np.float64], labels: Labels, classes: Sequence[str]) -> Scores:
    answers = probabilities.argmax(1) if labels.ndim == 1 else (probabilities > 0.5).astype(int)
    counts, truth = Tally.of(answers, labels, len(classes)), members(labels, len(classes))
    aurocs = [
        _auroc(truth[:, index], probabilities[:, index]) if 0 < seen < len(labels) else None
        for index, seen in enumerate(counts.seen)
    ]
    return _scores(counts, classes, aurocs)


def _auroc(truth: NDArray[np.bool_], scores: NDArray[np.float64]) -> float:
    """Exact, as each distinct score is a bin. A site's install has no scikit-learn."""
    distinct, bins = np.unique(scores, return_inverse=True)
    counts = [np.bincount(bins[own], minlength=len(distinct)) for own in (~truth, truth)]
    return auroc(np.stack(counts)) or 0.0


def _scores(counts: Tally, classes: Sequence[str], aurocs: Sequence[float | None]) -> Scores:
    rows = zip(classes, counts.seen, counts.right, counts.claimed, aurocs, strict=True)
    by_class = {
        name: ClassScores(
            count=seen,
            recall=right / seen if seen else None,
            precision=right / claimed if claimed else None,
            auroc=auroc,
        )
        for name, seen, right, claimed, auroc in rows
    }
    present = [scores for scores in by_class.values() if scores.count]
    known = [scores.auroc for scores in present if scores.auroc is not None]
    balanced = counts.balanced_accuracy if all(counts.seen) else None
    return Scores(
        accuracy=counts.accuracy,
        count=counts.samples.seen,
        balanced_accuracy=balanced,
        recall=balanced and float(np.mean(np.divide(counts.right, counts.seen))),
        precision=float(np.mean([scores.precision or 0.0 for scores in present] or [0])),
        auroc=float(np.mean(known)) if known else None,
        by_class={name: by_class[name] for name in in_table_order(classes)},
    )


def _evaluation(overall: Scores, by_domain: dict[str, Scores]) -> Evaluation:
    mean = float(np.mean([scores.accuracy for scores in by_domain.values()]))
    return Evaluation(**dict(overall), mean_domain_accuracy=mean, by_domain=by_domain)
