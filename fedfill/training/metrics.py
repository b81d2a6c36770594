"""How good a classifier is: overall, by class and by domain."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from sklearn.metrics import roc_auc_score

from fedfill.data.dataset import Dataset
from fedfill.training.classifier import Classifier


class ClassScores(BaseModel):
    """One class against the rest. A score is None where the data leaves it undefined."""

    count: int
    recall: float | None
    precision: float | None
    auroc: float | None


class Scores(BaseModel):
    """Precision and AUROC are plain means over the classes that are present."""

    accuracy: float
    count: int
    balanced_accuracy: float
    recall: float
    precision: float
    auroc: float | None
    by_class: dict[str, ClassScores]


class Evaluation(Scores):
    mean_domain_accuracy: float
    by_domain: dict[str, Scores]


def evaluate(classifier: Classifier, data: Dataset) -> Evaluation:
    probabilities = classifier.logits(data.pixels).double().softmax(1).nan_to_num().numpy()
    classes = classifier.blueprint.classes
    by_domain = {}
    for domain in np.unique(data.domains):
        rows = data.domains == domain
        by_domain[str(domain)] = score(probabilities[rows], data.labels[rows], classes)
    return Evaluation(
        **dict(score(probabilities, data.labels, classes)),
        mean_domain_accuracy=float(np.mean([scores.accuracy for scores in by_domain.values()])),
        by_domain=by_domain,
    )


def score(
    probabilities: NDArray[np.float64], labels: NDArray[np.int64], classes: Sequence[str]
) -> Scores:
    predicted = probabilities.argmax(1)
    by_class = {}
    for index, name in enumerate(classes):
        actual, claimed = labels == index, predicted == index
        separable = actual.any() and not actual.all()
        by_class[name] = ClassScores(
            count=int(actual.sum()),
            recall=claimed[actual].mean() if actual.any() else None,
            precision=actual[claimed].mean() if claimed.any() else None,
            auroc=roc_auc_score(actual, probabilities[:, index]) if separable else None,
        )
    present = [scores for scores in by_class.values() if scores.count]
    recall = float(np.mean([scores.recall or 0.0 for scores in present]))
    aurocs = [scores.auroc for scores in present if scores.auroc is not None]
    return Scores(
        accuracy=(predicted == labels).mean(),
        count=len(labels),
        balanced_accuracy=recall,
        recall=recall,
        precision=float(np.mean([scores.precision or 0.0 for scores in present])),
        auroc=float(np.mean(aurocs)) if aurocs else None,
        by_class=by_class,
    )


def count_correct(classifier: Classifier, data: Dataset) -> int:
    return int((classifier.logits(data.pixels).argmax(1).numpy() == data.labels).sum())
