"""A finished run's summary, under the name that reports give it."""

from dataclasses import dataclass
from typing import Any, Self

from fedfill.base.errors import InputError
from fedfill.engine.method import method_of, presentations
from fedfill.engine.presentation import Figure, Presentation, Summary
from fedfill.runs import format_1
from fedfill.runs.differences import Differences
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import Settings

HEADLINE = ("accuracy", "mean_domain_accuracy", "balanced_accuracy", "auroc", "images_generated")
# For a method whose `export` gives no scores.
UNSCORED: Summary = {"scored_on": "nothing", "accuracy": None, "by_domain": {}, "by_client": {}}


@dataclass(frozen=True)
class Result:
    name: str
    folder: RunFolder
    summary: dict[str, Any]
    settings: Settings

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        folder.record()
        if not folder.finished():
            raise InputError(f"The run in {folder.url} has not finished. Run its command again.")
        summary = format_1.summary(folder.summary())
        summary |= {key: value for key, value in UNSCORED.items() if key not in summary}
        return cls(folder.name, folder, summary, folder.settings())

    @property
    def scored_on(self) -> str:
        return self.summary["scored_on"]

    @property
    def alone(self) -> bool:
        """Whether each client kept a whole model to itself."""
        settings = self.settings
        return settings.reads("training.own_layers") and settings.training.own_layers == "all"

    @property
    def rounds_scored_on(self) -> str:
        """What `accuracy_by_round` is of. Sites score their test images only once, at the end."""
        if not method_of(self.settings).serves_weights:
            return "validation"
        return self.summary.get("rounds_scored_on", self.scored_on)

    @property
    def presentations(self) -> list[Presentation]:
        return presentations(self.settings)

    @property
    def figures(self) -> list[Figure]:
        return [figure for each in self.presentations for figure in each.figures]

    def changes(self) -> list[str]:
        """What sets its model apart from an earlier one."""
        noun, has_epsilon = self.folder.record().data_kind.noun, self.settings.privacy.protects
        return Differences.model_validate(self.summary).in_words(noun, has_epsilon)

    def findings(self) -> list[str]:
        """What the method has to say besides its accuracy."""
        found = [text for each in self.presentations for text in each.findings(self.summary)]
        if noised := self.summary.get("noised_score"):
            found.append(
                f"By the clients' noised counts, its {noised['scored_on']} accuracy is"
                f" {noised['accuracy']:.1%} ± {100 * noised['margin']:.1f} points of noise."
            )
        return found

    def notes(self) -> list[str]:
        """Whatever went less well than the accuracy alone would suggest."""
        summary, notes = self.summary, []
        if self.settings.data.multi_label and summary["accuracy"] is not None:
            notes.append(
                "The accuracy counts an answer only if all of its labels are right. The balanced"
                " one is the mean of each label's sensitivity and specificity."
            )
        if count := summary["images_skipped"]:
            notes.append(f"{count} unreadable images were skipped.")
        for reason, count in summary["left_out"].items():
            notes.append(f"Left out of training, as they {reason}: {count:,}.")
        by_class = summary.get("by_class", {}) if summary.get("count") else {}
        if absent := [name for name, scores in by_class.items() if not scores["count"]]:
            names = ", ".join(absent[:20]) + ", …" * (len(absent) > 20)
            notes.append(f"Nothing of {names} was scored, so no figure here speaks for it.")
        if count := summary.get("prompts_by_template"):
            total = count + summary["prompts_by_model"]
            notes.append(f"The template wrote {count} of {total} prompts.")
        if faults := summary.get("prompt_faults"):
            notes.append(f"Rejected from the language model: {_counts(faults)}.")
        if count := summary.get("images_short"):
            notes.append(f"{count} prompts got no image.")
        if faults := summary.get("image_faults"):
            notes.append(f"Rejected from the generator: {_counts(faults)}.")
        if number := summary.get("budget_spent_in_round"):
            budget = summary["budget_spent"]
            then = "training went on" if self.settings.generates else "the run ended there"
            notes.append(f"budget.{budget} was spent in round {number}; {then}.")
        if faults := summary.get("reply_faults"):
            notes.append(f"Faulty replies from the language model: {_counts(faults)}.")
        notes += [note for each in self.presentations for note in each.notes(summary)]
        impatient = self.settings.stopping.patience and summary["stopped_early"]
        if impatient and summary.get("budget_spent_in_round") != summary["rounds"]:
            notes.append(f"It stopped after round {summary['rounds']}, for lack of gains.")
        if (best := summary["model_round"]) not in (0, summary["rounds"]):
            notes.append(f"The model is that of round {best}, the best on validation data.")
        if self.scored_on == "validation":
            notes.append("No test data was scored. The scores are from what the clients hold back.")
        return notes + summary["incidents"]


def _counts(faults: dict[str, int]) -> str:
    return ", ".join(f"{fault} ({count})" for fault, count in faults.items())
