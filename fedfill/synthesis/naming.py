"""Which classes a piece of text names, and which of its words name nothing."""

import re
from collections.abc import Callable

from fedfill.data.classes import ClassMap

# BLIP begins many captions with "arafed", "araffe" or the like, which are no words.
STRAY_WORD = re.compile(r"\bar+af(?!at\b|ura\b)\w*", re.IGNORECASE)


class ClassFinder:
    """Finds classes by name or description, in any case and in the plural.

    The longest term wins, so "hot dog" does not also name "dog".
    """

    def __init__(self, classes: ClassMap) -> None:
        self.classes = classes
        self._meanings: dict[str, set[str]] = {}
        for name in classes.names:
            for term in (name, classes.subject(name)):
                self._meanings.setdefault(_plain(term), set()).add(name)
        terms = "|".join(map(re.escape, sorted(self._meanings, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<!\w)({terms})(?:e?s)?(?!\w)")

    def names_class(self, text: str, label: str) -> bool:
        return any(label in meaning for meaning in self._mentions(text))

    def fault(self, prompt: str, label: str) -> str | None:
        """Why the prompt would not draw `label` and nothing else."""
        if not prompt:
            return "empty"
        if not self.names_class(prompt, label):
            return "does not name its class"
        if any(label not in meaning for meaning in self._mentions(prompt)):
            return "names another class"
        return None

    def mask(self, text: str, word: str) -> str:
        return self._pattern.sub(lambda _: word, _plain(text))

    def resubject(self, caption: str, label: str) -> str:
        subject = self.classes.subject(label)
        return self.mask(caption, subject) if self._mentions(caption) else f"{subject}, {caption}"

    def shorten(self, prompt: str, label: str, fits: Callable[[str], bool]) -> str:
        """Drop words from the end until the prompt fits, keeping the class in it."""
        if fits(prompt):
            return prompt
        for text in (prompt, f"{self.classes.subject(label)}, {prompt}"):
            words = text.split()
            while words and not fits(" ".join(words)):
                words.pop()
            if self.names_class(short := " ".join(words), label):
                return short
        return label

    def _mentions(self, text: str) -> list[set[str]]:
        return [self._meanings[term] for term in self._pattern.findall(_plain(text))]


def without_stray_words(caption: str) -> str:
    return " ".join(STRAY_WORD.sub("", caption).split())


def _plain(text: str) -> str:
    return " ".join(re.sub(r"[-_]", " ", text.casefold()).split())
