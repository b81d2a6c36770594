"""Training alone as a baseline. It counts by its clients' own models, never the global one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean

from fedfill.report.results import Result


@dataclass(frozen=True)
class Contest:
    """On one domain's test data."""

    domain: str
    count: int
    alone: float  # the mean of its own clients
    together: float

    @property
    def is_worse(self) -> bool:
        return self.together < self.alone


def as_baseline(result: Result) -> Result:
    if not result.alone:
        return result
    own = result.summary.get("own_models") or {"accuracy": None, "by_domain": {}}
    by_domain = own["by_domain"].values()
    scores = {
        "balanced_accuracy": None,
        "auroc": None,
        "accuracy": own["accuracy"],
        "mean_domain_accuracy": fmean(by_domain) if by_domain else None,
        "accuracy_by_round": [],
    }
    return replace(result, summary=result.summary | scores)


def contests(subject: Result, alone: Result, alias: Callable[[str], str]) -> list[Contest]:
    """Under the subject's names for the domains, so that the baseline gives none away."""
    own = (alone.summary.get("own_models") or {}).get("by_domain", {})
    by_alias = {alias(name): accuracy for name, accuracy in own.items()}
    return [
        Contest(name, scores["count"], by_alias[name], scores["accuracy"])
        for name, scores in subject.summary["by_domain"].items()
        if name in by_alias
    ]
