"""The plain word on synthetic data, for a run on a frozen backbone."""

from typing import Literal

from pydantic import BaseModel

Finding = Literal[
    "helped", "cannot tell", "no gain", "hurt", "useless", "not needed", "no generator", "none came"
]
MOST_NAMED = 10

WORDS: dict[Finding, str] = {
    "helped": "Synthetic data helped.",
    "cannot tell": "The clients' data cannot tell whether synthetic data helped. It was used, as it"
    " usually helps classes that are short of real samples.",
    "no gain": "Synthetic data brought no clear gain, and was left out.",
    "hurt": "Synthetic data hurt, and was left out.",
    "useless": "The synthetic data is useless, as it does not show the classes. It was left out.",
    "not needed": "Synthetic data was not needed, as every class has enough real samples.",
    "no generator": "No synthetic data was tried. To add it, set generator.model (which wants a"
    " GPU), an image service as generator.backend, or generator.gallery.",
    "none came": "No synthetic data could be had.",
}


class Verdict(BaseModel):
    """Scores are accuracies in cross-validation, balanced by class."""

    finding: Finding
    short: dict[str, int]  # the classes with few real samples, and how many
    samples: int = 0  # synthetic ones
    without: float | None = None
    blended: float | None = None
    margin: float = 0  # of the difference between those two
    alone: float | None = None  # of a head from the synthetic samples only
    lead: float | None = None  # in place of those scores under an ε, on noised validation counts

    @property
    def used(self) -> bool:
        return self.finding in ("helped", "cannot tell")

    @property
    def gain(self) -> float:
        return (self.blended or 0) - (self.without or 0)

    def in_words(self) -> str:
        parts = [WORDS[self.finding]]
        if self.without is not None:
            parts.append(
                f"In cross-validation, balanced by class, the head scores {self.blended:.1%} with"
                f" the {self.samples:,} synthetic samples and {self.without:.1%} without"
                f" ({100 * self.gain:+.1f} ± {100 * self.margin:.1f} points)."
            )
        if self.lead is not None:
            parts.append(f"With its {self.samples:,} samples, {_lead(self.lead, self.margin)}.")
        if self.used and (absent := [name for name, n in self.short.items() if not n]):
            parts.append(f"It cannot tell for {_some(absent)}, which no client holds.")
        elif self.short and not self.used:
            rarest = [
                f"{n} ({self.short[n]})" for n in sorted(self.short, key=self.short.__getitem__)
            ]
            parts.append(f"Good synthetic samples would do most for: {_some(rarest)}.")
        return " ".join(parts)


class Refit(BaseModel):
    """A head from noised sums, against the one that came with the warm start."""

    lead: float
    margin: float

    def in_words(self) -> str:
        fate = "was left out" if self.lead < -self.margin else "replaced that of the warm start"
        return f"A head from noised sums {fate}. With it, {_lead(self.lead, self.margin)}."


class Weighed(BaseModel):
    synthetic: Verdict | None = None
    refit: Refit | None = None


def _lead(lead: float, margin: float) -> str:
    if margin >= 0.5:
        return "noise hides any change in the validation accuracy"
    return f"the validation accuracy changes by {100 * lead:+.1f} ± {100 * margin:.1f} points"


def _some(names: list[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
