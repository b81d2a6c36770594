"""A labelled image, clip or question as a source lists it, before it is decoded."""

import zlib
from dataclasses import dataclass
from typing import Protocol

NO_DOMAIN = "all"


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

    @property
    def version(self) -> int:
        """Another one whenever the content changes."""
        content = self.content
        return zlib.crc32(content) if isinstance(content, bytes) else getattr(content, "version", 0)


def bytes_of(content: Content) -> bytes:
    try:
        return content if isinstance(content, bytes) else content.read_bytes()
    except OSError as error:
        raise UnreadableError(error.strerror or str(error)) from None
