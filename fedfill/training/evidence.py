"""What a review board asks of a model, from a census. This much of it is kept in summary.json."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from fedfill.data.names import in_table_order
from fedfill.training.census import MIDDLES, Array, Census
from fedfill.training.intervals import Estimate, Z, area, rate

BANDS = 10  # of equal width, in which scores are set against what came true
DIGITS = 6
WIDEST_MATRIX = 24  # classes, that a page shows
MEASURES = {
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "precision": "precision",
    "area": "AUROC",
    "calibration_error": "calibration error",
}


class Band(NamedTuple):
    size: int
    hits: int
    score: float  # their mean


class ClassFindings(BaseModel):
    """One class against the rest."""

    true_positives: int
    false_negatives: int
    false_positives: int
    true_negatives: int
    auroc: float | None
    calibration_error: Estimate

    @classmethod
    def of(cls, outcomes: Array, scores: Array) -> Self:
        (cleared, alarms), (missed, found) = outcomes.tolist()
        return cls(
            true_positives=found,
            false_negatives=missed,
            false_positives=alarms,
            true_negatives=cleared,
            auroc=auroc(scores),
            calibration_error=_calibration_error(_bands(scores)),
        )

    @property
    def positives(self) -> int:
        return self.true_positives + self.false_negatives

    @property
    def negatives(self) -> int:
        return self.true_negatives + self.false_positives

    @property
    def sensitivity(self) -> Estimate | None:
        return rate(self.true_positives, self.positives)

    @property
    def specificity(self) -> Estimate | None:
        return rate(self.true_negatives, self.negatives)

    @property
    def precision(self) -> Estimate | None:
        return rate(self.true_positives, self.true_positives + self.false_positives)

    @property
    def area(self) -> Estimate | None:
        return None if self.auroc is None else area(self.auroc, self.positives, self.negatives)


class Findings(BaseModel):
    """On one set of samples, which is not empty."""

    count: int
    right: int
    by_class: dict[str, ClassFindings]
    # Of each sample's answer, or where it may have several labels, of every label's score.
    reliability: list[Band]

    @classmethod
    def of(cls, census: Census, classes: Sequence[str]) -> Self:
        own = dict(zip(classes, map(ClassFindings.of, census.outcomes, census.scores), strict=True))
        return cls(
            count=int(census.sureness.sum()),
            right=int(census.sureness[1].sum()),
            by_class={name: own[name] for name in in_table_order(classes)},
            reliability=_bands(census.sureness if census.exclusive else census.scores.sum(0)),
        )

    @property
    def accuracy(self) -> Estimate:
        found = rate(self.right, self.count)
        assert found
        return found

    @property
    def calibration_error(self) -> Estimate:
        return _calibration_error(self.reliability)

    def rows(self) -> list[dict[str, str]]:
        """A table in words, with a row for each class."""
        return [
            {"class": name, "count": f"{own.positives:,}"}
            | {title: str(getattr(own, key) or "n/a") for key, title in MEASURES.items()}
            for name, own in self.by_class.items()
        ]


class Evidence(BaseModel):
    pooled: Findings  # it tells nothing of any one site
    by_domain: dict[str, Findings]  # each real site is one
    # The cells that are not empty: true class, answer, count. Classes go by their place above.
    confusion: list[tuple[int, int, int]]

    @classmethod
    def of(cls, by_domain: Iterable[tuple[str, Census]], classes: Sequence[str]) -> Self:
        total, findings = None, {}
        for name, census in by_domain:
            total, findings[name] = (
                total + census if total else census,
                Findings.of(census, classes),
            )
        assert total
        pooled = Findings.of(total, classes)
        order = [classes.index(name) for name in pooled.by_class] if total.confusion.size else []
        matrix = total.confusion[np.ix_(order, order)]
        cells = np.column_stack([*matrix.nonzero(), matrix[matrix > 0]]).tolist()
        return cls(pooled=pooled, by_domain=findings, confusion=cells)

    def cells(self) -> Counter[tuple[str, str]]:
        """The confusion matrix, by the names of the true class and the answer."""
        names = list(self.pooled.by_class)
        return Counter({(names[a], names[b]): count for a, b, count in self.confusion})


def lowest(counts: Mapping[str, tuple[int, int]]) -> str | None:
    """Which has the lowest share right, if any has a mistake. Of equals, that with the most."""
    flawed = {n: (right / seen, -seen, n) for n, (right, seen) in counts.items() if right < seen}
    return min(flawed, key=flawed.__getitem__, default=None)


def auroc(histograms: Array) -> float | None:
    """Two scores in one bin count as a tie."""
    negatives, positives = histograms.astype(float)
    pairs = negatives.sum() * positives.sum()
    return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else None


def _bands(histograms: Array) -> list[Band]:
    """Those that are not empty. A score is taken as the middle of its bin."""
    places, counts = (MIDDLES * BANDS).astype(int).clip(max=BANDS - 1), histograms.sum(0)
    columns = (np.bincount(places, each) for each in (counts, histograms[1], counts * MIDDLES))
    return [
        Band(int(count), int(hits), round(float(total / count), DIGITS))
        for count, hits, total in zip(*columns, strict=True)
        if count
    ]


def _calibration_error(bands: Sequence[Band]) -> Estimate:
    """The mean gap between score and truth. Chance widens it, so its interval leans low."""
    counts, hits, scores = np.array(bands).T
    rates = (hits + 2) / (counts + 4)  # so that a band without errors still varies
    deviations = np.sqrt(counts * rates * (1 - rates)) / counts.sum()
    error = np.abs(hits - counts * scores).sum() / counts.sum()
    margin, by_chance = Z * np.linalg.norm(deviations), np.sqrt(2 / np.pi) * deviations.sum()
    ends = np.clip([error, error - by_chance - margin, error + margin], 0, 1)
    return Estimate(*ends.round(DIGITS).tolist())
