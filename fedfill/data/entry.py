"""A labelled image, clip or question as a source lists it, before it is decoded."""

import hashlib
import re
import unicodedata
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Protocol, Self

NO_DOMAIN = "all"

Side = Literal["train", "validation", "test"]


class UnreadableError(Exception):
    """The message says what is wrong; the caller knows which file it was."""


class Stored(Protocol):
    """A file or a table's cell, read only when it is needed."""

    def read_bytes(self) -> bytes: ...


Content = bytes | Stored


@dataclass(frozen=True, slots=True)
class Entry:
    name: str  # how messages refer to it
    content: Content
    label: str
    domain: str = NO_DOMAIN
    group: str | None = None  # a patient, say: a group is never split between training and test
    keys: tuple[str, ...] = ()  # of its patient's ids, where `group` is only a digest of one
    side: Side | None = None  # where the source itself says so
    reads_tags: bool = True  # whether a patient whom the file itself names counts
    labels: tuple[str, ...] | None = None  # if it may have several, of which `label` is the text

    @property
    def classes(self) -> tuple[str, ...]:
        return (self.label,) if self.labels is None else self.labels

    def with_labels(self, names: Iterable[str]) -> Self:
        labels = tuple(sorted(set(names)))
        return replace(self, label=text_of_labels(labels), labels=labels)

    @property
    def patients(self) -> tuple[str, ...]:
        """Two entries that share one of these are of one patient."""
        if self.keys or not self.group:
            return self.keys
        # A spreadsheet makes 7 of 007, and pandas 7.0.
        number = re.fullmatch(r"0*(\d+)(?:\.0)?", self.group)
        return tuple(map(patient_key, {self.group, number[1] if number else self.group}))

    @property
    def version(self) -> int:
        """Another one whenever the content changes."""
        content = self.content
        return zlib.crc32(content) if isinstance(content, bytes) else getattr(content, "version", 0)


def text_of_labels(names: Iterable[str]) -> str:
    return "|".join(names) or "no label"


def patient_key(name: str) -> str:
    """The same for ids that differ only in case or spaces."""
    folded = "".join(unicodedata.normalize("NFKC", name).casefold().split())
    return hashlib.sha256(f"patient/{folded}".encode(errors="replace")).hexdigest()[:16]


def bytes_of(content: Content) -> bytes:
    try:
        return content if isinstance(content, bytes) else content.read_bytes()
    except OSError as error:
        raise UnreadableError(error.strerror or str(error)) from None
