"""search.json: the trials so far, and what they come to."""

import math
from typing import Literal

from pydantic import BaseModel

SEARCH_FILE = "search.json"

Metric = Literal["accuracy", "balanced_accuracy"]


class Trial(BaseModel):
    values: dict[str, str]  # the first has none, and is of the settings as they were given
    score: float | None = None
    fault: str | None = None  # why it has no score. With neither, it is under way


class Search(BaseModel):
    format: Literal[1] = 1
    varied: list[str]
    metric: Metric
    settings: str  # a digest of those that all trials start from
    data: str | None = None  # likewise
    samples: int = 0  # that each trial was scored on
    trials: list[Trial] = []

    @property
    def best(self) -> Trial:
        """Of equals the first, so that a tie changes no setting."""
        return max(self.trials, key=lambda trial: -1 if trial.score is None else trial.score)

    def verdict(self) -> str:
        given, best = self.trials[0].score, self.best.score
        if best is None:
            return "No trial gave a model."
        if not self.best.values:
            return "No trial beat your settings, so keep them."
        if given is None:
            return "Your settings gave no model."
        chance = 2 * math.sqrt((best * (1 - best) + given * (1 - given)) / self.samples)
        lead = (
            f"The best trial leads your settings by {100 * (best - given):.1f} points on"
            f" {self.samples:,} validation samples"
        )
        if best - given <= chance:
            return f"{lead}, which may be chance (about ± {100 * chance:.1f})."
        return f"{lead}. Being the best of {len(self.trials)} flatters it, so test it in a run."
