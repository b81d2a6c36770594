"""What a FedTextGrad run's report shows: each round's prompts, and how they differ."""

import re
from collections import Counter
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from fedfill.engine.presentation import Figure, Presentation, Summary
from fedfill.methods.fedtextgrad.records import Details, Exported, Step, Version
from fedfill.methods.fedtextgrad.settings import FedTextGradSettings
from fedfill.runs.records import RoundRecord
from fedfill.runs.run_folder import BLUEPRINT_FILE, MODEL_FOLDER, PROMPTS_FILE, RunFolder

MOST_CLIENTS = 10
MOST_ROUNDS = 30  # the latest
MOST_WORDS = 2000

# Stretches of text, each "kept", "cut" or "added".
Difference = list[tuple[str, str]]


@dataclass(frozen=True)
class PromptRound:
    number: int
    accuracy: float | None
    details: Details
    merged: Difference
    uploads: dict[str, tuple[Counter[Step], Difference]]
    retained: float | None  # of the words that clients added, the share that the merge kept


@dataclass(frozen=True)
class PromptView:
    model: Exported
    rounds: list[PromptRound]

    @classmethod
    def read(cls, folder: RunFolder) -> "PromptView":
        rounds, own = [], dict[str, str]()
        alone = folder.settings().section(FedTextGradSettings).merge == "none"
        for manifest in folder.manifests()[-MOST_ROUNDS:]:
            details = Details(**manifest.details)
            texts = folder.round(manifest.round).load(PROMPTS_FILE, Version)
            uploads = {
                name: (Counter(details.steps[name]), difference(own.get(name, texts.before), text))
                for name, text in list(texts.uploads.items())[:MOST_CLIENTS]
            }
            own |= texts.uploads if alone else {}
            merged, kept = difference(texts.before, texts.after), None if alone else retained(texts)
            rounds.append(
                PromptRound(manifest.round, manifest.accuracy, details, merged, uploads, kept)
            )
        return cls((folder / MODEL_FOLDER).load(BLUEPRINT_FILE, Exported), rounds)


class Rewrites(Presentation):
    template = Path(__file__).parent / "templates/panels.html"
    figures = (
        Figure("initial_accuracy", start_of=("accuracy", "its first prompt")),
        Figure("last_accuracy"),
    )

    def view(self, folder: RunFolder) -> dict[str, Any]:
        return {"prompts": PromptView.read(folder)}

    def progress(self, manifest: RoundRecord) -> list[str]:
        details = Details(**manifest.details)
        steps = [step for own in details.steps.values() for step in own]
        kept = f"kept {steps.count('accepted')} of {len(steps)} rewrites"
        return [kept, f"merge: {details.merging}"]

    def findings(self, summary: Summary) -> list[str]:
        return [_in_words(summary)]

    def notes(self, summary: Summary) -> list[str]:
        if not (count := summary["steps"].get("quoted an example")):
            return []
        return [f"Clients held back {count} rewrites that quoted their examples."]


PRESENTATION = Rewrites()


def _in_words(summary: Summary) -> str:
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


def difference(before: str, after: str) -> Difference:
    old, new = (re.findall(r"\S+\s*", text)[:MOST_WORDS] for text in (before, after))
    stretches = []
    for change, *places in SequenceMatcher(None, old, new).get_opcodes():
        cut, added = "".join(old[slice(*places[:2])]), "".join(new[slice(*places[2:])])
        stretches += [("kept", added)] if change == "equal" else [("cut", cut), ("added", added)]
    return [(change, text) for change, text in stretches if text]


def retained(texts: Version) -> float | None:
    before, after, sent = (
        set(re.findall(r"\w+", text.casefold()))
        for text in (texts.before, texts.after, " ".join(texts.uploads.values()))
    )
    return len(added & after) / len(added) if (added := sent - before) else None
