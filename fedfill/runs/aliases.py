"""Neutral names for the folders above the classes, which may be patients' or wards'."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, Self

from fedfill.data.entry import NO_DOMAIN
from fedfill.runs.run_folder import MODEL_FOLDER, PLUG_INS_FOLDER, PLUG_INS_INDEX, RunFolder

NEUTRAL = re.compile(rf"(client|domain)-\d+|everyone|{NO_DOMAIN}|")
PLAIN_WORD = re.compile(r"[a-z_]+")

# A name is replaced wherever it stands, so that a new field is safe from the start. These are the
# fields that hold other words, which a folder's name may happen to equal.
NEVER_NAMES = {
    "added", "author", "classes", "finding", "given", "inputs", "kind", "label", "merging",
    "method", "ordered", "outcome", "prompt", "rounds_scored_on", "rule", "scored_on",
    "settings", "subjects", "text",
}  # fmt: skip
KEYED_BY_CLASS = {"by_class", "recall", "short", "weak", "zero_shot_recall"}
KEYED_BY_NAME_ONLY = {"steps"}


@dataclass(frozen=True)
class Aliases:
    by_name: Mapping[str, str]
    known: frozenset[str] = frozenset()  # all clients and domains, also those that need none

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        """Runs on the same data give the same aliases, however far each has come."""
        simulated, manifests = folder.record().clients, folder.manifests()
        names = sorted({domain for each in simulated.values() for domain in each.domains})
        names += [*simulated, *(name for manifest in manifests for name in manifest.cohort)]
        names += [d for m in manifests for each in m.holdings.values() for d in each.domains]
        names += folder.summary().get("by_domain") or ()
        joined = [name for manifest in manifests for name in manifest.holdings]
        names, sites = (names + joined, set()) if simulated else (names, {*joined})
        private = [n for n in dict.fromkeys(names) if n not in sites and not NEUTRAL.fullmatch(n)]
        known = frozenset({*names, *sites, *_plug_ins(folder)})
        width = max(2, len(str(len(private))))
        free = (alias for n in count(1) if (alias := f"domain-{n:0{width}}") not in known)
        return cls(dict(zip(private, free, strict=False)), known)

    def __call__(self, name: str) -> str:
        return self.by_name.get(name, name)

    def within(self, value: Any, field: str = "") -> Any:
        """Any JSON value, with aliases in its keys, its strings and its sentences."""
        if not self.by_name or field in NEVER_NAMES:
            return value
        if isinstance(value, str):
            return self.by_name.get(value) or self._in_sentence(value)
        if isinstance(value, list):
            return [self.within(each) for each in value]
        if not isinstance(value, dict):
            return value
        if field in KEYED_BY_CLASS:
            return {label: self.within(each) for label, each in value.items()}
        if field in KEYED_BY_NAME_ONLY:
            return {self(name): each for name, each in value.items()}
        if 2 * len(self.known & value.keys()) > len(value):
            return {self(name): self.within(each) for name, each in value.items()}
        # A record keeps the names of its fields, even where a folder is called `train`.
        return {
            key if PLAIN_WORD.fullmatch(key) else self(key): self.within(each, key)
            for key, each in value.items()
        }

    def _in_sentence(self, text: str) -> str:
        return self._words.sub(lambda found: self(found[0]), text) if " " in text else text

    @cached_property
    def _words(self) -> re.Pattern[str]:
        """Small numbers give nobody away, and in a sentence they are more often counts."""
        names = [name for name in self.by_name if not re.fullmatch(r"\d{1,3}", name)]
        longest_first = map(re.escape, sorted(names, key=len, reverse=True))
        return re.compile(rf"(?<![\w-])(?:{'|'.join(longest_first) or '(?!)'})(?![\w-])")


def _plug_ins(folder: RunFolder) -> list[str]:
    index = f"{MODEL_FOLDER}/{PLUG_INS_FOLDER}/{PLUG_INS_INDEX}"
    return list(folder.read_json(index)["plug_ins"]) if folder.exists(index) else []
