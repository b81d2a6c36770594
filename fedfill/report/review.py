"""A run's scores as a reviewer reads them: the weak spots first, and then the evidence."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from fedfill.modalities.registry import MODALITIES
from fedfill.report.results import Result
from fedfill.training.evidence import WIDEST_MATRIX, ClassFindings, Evidence, Findings, lowest

NOTABLE_ERROR = 0.02  # of calibration

Counts = dict[str, tuple[int, int]]  # right, and all
Row = TypeVar("Row")


@dataclass(frozen=True)
class Review:
    result: Result

    @cached_property
    def evidence(self) -> Evidence | None:
        stored = self.result.summary.get("evidence")
        return Evidence.model_validate(stored) if stored else None

    @property
    def unit(self) -> str:
        """What the scores' domains are."""
        settings, summary = self.result.settings, self.result.summary
        if settings.sites.exchange:
            return "domain" if settings.data.test else "site"
        if settings.clients.partition == "natural":
            return "site"
        return "client" if summary["scored_on"] == "validation" else "domain"

    @property
    def holder(self) -> str:
        return "site" if self.result.settings.sites.exchange else "client"

    @property
    def multi_label(self) -> bool:
        return self.result.settings.data.multi_label

    @cached_property
    def by_class(self) -> Counts:
        return self._counts("by_class", "recall")

    @cached_property
    def by_domain(self) -> Counts:
        return self._counts("by_domain", "accuracy")

    @cached_property
    def by_client(self) -> Counts:
        """On their validation data. Empty where the domains already tell of each."""
        if self.unit != "domain":
            return {}
        told = self.result.summary["by_client"]
        return {name: (right, seen) for name, (right, seen) in told.items() if seen}

    def weak_spots(self) -> list[str]:
        noun = MODALITIES[self.result.settings.data.kind].noun
        scored, found = f"{self.result.scored_on} {noun}s", list[str]()
        kinds = (
            ("class", self.by_class, scored),
            (self.unit, self.by_domain, scored),
            (self.holder, self.by_client, f"validation {noun}s"),
        )
        if self.multi_label:  # the share that is wholly right says little
            found += self._lowest_areas()
        for kind, counts, samples in () if self.multi_label else kinds:
            if len(counts) > 1 and (name := lowest(counts)):
                right, seen = counts[name]
                found.append(
                    f"The worst {kind} is {name}: {right:,} of its {seen:,} {samples} are right"
                    f" ({right / seen:.1%}).{self._taken_for(name) if kind == 'class' else ''}"
                )
        if self.evidence and (error := self.evidence.pooled.calibration_error).low > NOTABLE_ERROR:
            found.append(
                f"Do not read its scores as probabilities: they are {100 * error.value:.0f} points"
                " off on average."
            )
        return found

    @cached_property
    def confusion(self) -> Counter[tuple[str, str]]:
        """By true class and answer."""
        return self.evidence.cells() if self.evidence else Counter()

    @cached_property
    def mix_ups(self) -> list[tuple[str, str, int]]:
        """The commonest first."""
        return [(a, b, count) for (a, b), count in self.confusion.most_common() if a != b]

    @cached_property
    def matrix_classes(self) -> list[str]:
        """All, or of many those that are in the commonest mix-ups."""
        assert self.evidence
        if len(names := list(self.evidence.pooled.by_class)) <= WIDEST_MATRIX:
            return names
        mixed = list(dict.fromkeys(name for a, b, _ in self.mix_ups for name in (a, b)))
        return sorted(mixed[:WIDEST_MATRIX], key=names.index)

    def classes_of(self, findings: Findings, most: int) -> dict[str, ClassFindings]:
        counts = {n: (own.true_positives, own.positives) for n, own in findings.by_class.items()}
        return _worst_of(findings.by_class, counts, most)

    def domains(self, most: int) -> dict[str, Findings]:
        assert self.evidence
        return _worst_of(self.evidence.by_domain, self.by_domain, most)

    def clients(self, most: int) -> Counts:
        return _worst_of(self.by_client, self.by_client, most)

    def _lowest_areas(self) -> Iterator[str]:
        for kind, key in (("label", "by_class"), (self.unit, "by_domain")):
            rows = self.result.summary.get(key, {}).items()
            areas = {name: own["auroc"] for name, own in rows if own.get("auroc") is not None}
            if len(areas) > 1 and areas[name := min(areas, key=areas.__getitem__)] < 1:
                yield f"The worst {kind} is {name}, with an AUROC of {areas[name]:.1%}."

    def _taken_for(self, name: str) -> str:
        other = next(((b, count) for a, b, count in self.mix_ups if a == name), None)
        return f" It is most often taken for {other[0]} ({other[1]:,})." if other else ""

    def _counts(self, key: str, share: str) -> Counts:
        """From the shares, which the summaries of all releases have."""
        scores = self.result.summary.get(key, {})
        return {
            name: (round(own[share] * own["count"]), own["count"])
            for name, own in scores.items()
            if own.get("count")
        }


def _worst_of(rows: Mapping[str, Row], counts: Counts, most: int) -> dict[str, Row]:
    """All in their order, or of too many the worst, and those first."""

    def share(name: str) -> float:
        right, seen = counts.get(name, (0, 0))
        return right / seen if seen else 2

    names = list(rows) if len(rows) <= most else sorted(rows, key=share)[:most]
    return {name: rows[name] for name in names}
