"""A finished run's summary, under the name that reports give it."""

from dataclasses import dataclass
from typing import Any, Self

from fedfill.errors import InputError
from fedfill.methods.fedmgp.export import FIGURES
from fedfill.methods.hpfl.figures import Figures
from fedfill.storage.run_folder import RunFolder

# What prompt methods are judged by, besides the accuracy.
OWN_FIGURES = (*FIGURES, "zero_shot_cm", "initial_accuracy", "last_accuracy")
HEADLINE = ("accuracy", "mean_domain_accuracy", "balanced_accuracy", "auroc", "images_generated")


@dataclass(frozen=True)
class Result:
    name: str
    folder: RunFolder
    summary: dict[str, Any]

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        folder.record()
        if not folder.finished():
            raise InputError(f"The run in {folder.url} has not finished. Run its command again.")
        return cls(folder.name, folder, folder.summary())

    @property
    def scored_on(self) -> str:
        return self.summary.get("scored_on", "test")

    @property
    def rounds_scored_on(self) -> str:
        """What `accuracy_by_round` is of. Sites score their test images only once, at the end."""
        if self.summary.get("method") in ("fedmgp", "fedtextgrad"):
            return "validation"
        return self.summary.get("rounds_scored_on", self.scored_on)

    @property
    def plug_ins(self) -> Figures | None:
        return Figures(**found) if (found := self.summary.get("plug_ins")) else None

    def findings(self) -> list[str]:
        """What the method has to say besides its accuracy."""
        summary = self.summary
        if "initial_accuracy" in summary:
            return [_on_the_system_prompt(summary)]
        if "cm" in summary:
            own = (f"{key} {summary[key]:.1%}" for key in FIGURES if summary[key] is not None)
            plain = summary["zero_shot_cm"]
            zero_shot = "" if plain is None else f" Zero-shot CLIP's cm is {plain:.1%}."
            return [f"With clients' own prompts: {', '.join(own) or 'no score'}.{zero_shot}"]
        return [self.plug_ins.in_words()] if self.plug_ins else []

    def notes(self) -> list[str]:
        """Whatever went less well than the accuracy alone would suggest."""
        summary, notes = self.summary, []
        if count := summary["images_skipped"]:
            notes.append(f"{count} unreadable images were skipped.")
        for reason, count in summary.get("left_out", {}).items():
            notes.append(f"Left out of training, as they {reason}: {count:,}.")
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
            budget = summary.get("budget_spent", "max_images")
            then = "the run ended there" if "initial_accuracy" in summary else "training went on"
            notes.append(f"budget.{budget} was spent in round {number}; {then}.")
        if faults := summary.get("reply_faults"):
            notes.append(f"Faulty replies from the language model: {_counts(faults)}.")
        if count := summary.get("steps", {}).get("quoted an example"):
            notes.append(f"Clients held back {count} rewrites that quoted their examples.")
        if own := summary.get("own_models"):
            notes.append(
                f"With their own layers, clients' models score {own['accuracy']:.1%} on average."
            )
        if (
            summary.get("stopped_early")
            and summary.get("budget_spent_in_round") != summary["rounds"]
        ):
            notes.append(f"It stopped after round {summary['rounds']}, for lack of gains.")
        if (best := summary.get("model_round", 0)) not in (0, summary["rounds"]):
            notes.append(f"The model is that of round {best}, the best on validation data.")
        if self.scored_on == "validation":
            notes.append("No test data was scored. The scores are from what the clients hold back.")
        return notes + summary.get("incidents", [])


def _on_the_system_prompt(summary: dict[str, Any]) -> str:
    if summary["accuracy"] is None:
        return "No prompt could be scored."
    own = f"{summary['accuracy']:.1%} of {summary['count']} questions"
    if interval := summary["accuracy_interval"]:
        own += " ({:.1%} to {:.1%})".format(*interval)
    if summary["validation_accuracy"] == summary["initial_validation_accuracy"]:
        return f"No prompt beat the first on validation questions. That one gets {own} right."
    text = f"The best prompt gets {own} right, and the first {summary['initial_accuracy']:.1%}."
    if not (gain := summary["gain_interval"]):
        return text
    verdict = "a gain" if gain[0] > 0 else "a loss" if gain[1] < 0 else "no clear difference"
    return f"{text} That is {verdict}: {100 * gain[0]:+.1f} to {100 * gain[1]:+.1f} points."


def _counts(faults: dict[str, int]) -> str:
    return ", ".join(f"{fault} ({count})" for fault, count in faults.items())
