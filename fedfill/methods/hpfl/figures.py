"""What summary.json says of the plug-ins."""

from typing import Any

from pydantic import BaseModel

HEADLINE = ("gfl_gm", "pfl_pm", "gfl_pm", "selection_accuracy")
TITLES = {
    "gfl_gm": "global head",
    "gfl_prior": "re-estimated prior",
    "gfl_pm": "chosen plug-in",
    "pfl_pm": "own plug-in",
    "selection_accuracy": "right choice",
    "fallback": "fell back",
}


class Row(BaseModel):
    """Accuracies are shares of the samples, and the last two are shares of the batches."""

    batches: int
    gfl_gm: float
    gfl_prior: float | None = None
    gfl_pm: float
    pfl_pm: float
    selection_accuracy: float | None  # a mixed batch has no right choice
    fallback: float


class Figures(BaseModel):
    version: int  # of the store
    count: int
    validation: Row | None = None  # each client's held-back samples are a batch
    test: Row | None = None  # each client's share of the test data is
    conditions: dict[str, Row] = {}

    def rows(self) -> dict[str, Row]:
        whole = {"a client's test share": self.test, "its validation data": self.validation}
        return {title: row for title, row in whole.items() if row} | self.conditions

    def for_summary(self) -> dict[str, Any]:
        row = self.test or self.validation
        return {key: row and getattr(row, key) for key in HEADLINE} | {
            "plug_ins": self.model_dump()
        }

    def in_words(self) -> str:
        if not (row := self.test or self.validation):
            return f"The store has {self.count} plug-ins, which no client has scored."
        prior = "" if row.gfl_prior is None else f", {row.gfl_prior:.1%} with a re-estimated prior"
        part = "test" if self.test else "validation"
        return (
            f"On {part} batches from one client, the plug-in chosen among {self.count} scores"
            f" {row.gfl_pm:.1%}, and the client's own {row.pfl_pm:.1%}. The global head scores"
            f" {row.gfl_gm:.1%}{prior}."
        )
