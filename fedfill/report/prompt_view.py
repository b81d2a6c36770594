"""What a FedTextGrad run's report shows: each round's prompts, and how they differ."""

import re
from collections import Counter
from dataclasses import dataclass
from difflib import SequenceMatcher

from fedfill.methods.fedtextgrad.records import Details, Exported, Step, Version
from fedfill.storage.run_folder import MODEL_FOLDER, PROMPTS_FILE, RunFolder
from fedfill.training.export import BLUEPRINT_FILE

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
        alone = folder.settings().fedtextgrad.merge == "none"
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
