"""Which of a source's files a run trained, validated and tested on. Files count by content."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

from fedfill.apps.inference.reading import account_for
from fedfill.base.progress import track
from fedfill.data.entry import Entry, Side, UnreadableError, bytes_of
from fedfill.data.modality import Medium
from fedfill.modalities.question.questions import TEXT, as_samples
from fedfill.modalities.sources import listing_of
from fedfill.runs.usage import Use
from fedfill.settings.data import DataSettings

RANKS = get_args(Side)  # a sample that has been in several parts counts for the first


@dataclass(frozen=True)
class UsedFile:
    path: str
    part: Side | Literal["unlisted", "unreadable"]
    run: str
    client: str | None = None  # none holds a run's own test data
    round: int | None = None  # the first in which it was in that part


@dataclass(frozen=True)
class Digests:
    """Of each file, as a run reads it. That of an unreadable one is empty."""

    by_file: Sequence[tuple[str, str]]

    @classmethod
    def of(cls, source: str, medium: Medium | None, rules: DataSettings, insists: bool) -> Self:
        """Without a medium, the data is questions."""
        listing = listing_of(source, medium.kind if medium else TEXT, rules)
        account_for([listing], insists)
        if not medium:
            asked = as_samples(listing.entries)
            names = (entry.name for entry in asked.entries)
            return cls(list(zip(names, asked.digests.tolist(), strict=True)))
        entries = track(listing.entries, f"Reading {medium.kind.noun}s")
        return cls([(entry.name, _digest(entry, medium)) for entry in entries])

    def used(self, by_run: Mapping[str, Iterable[Use]], run: str) -> list[UsedFile]:
        """`by_run` has the lists of `run`, and of those that it went on from."""
        uses = [(by, use) for by, own in by_run.items() for use in own]
        first: dict[str, tuple[str, Use]] = {}
        for by, use in sorted(uses, key=lambda each: RANKS.index(each[1].part)):
            first.setdefault(use.digest, (by, use))

        def row(path: str, digest: str) -> UsedFile:
            if digest not in first:
                return UsedFile(path, "unlisted" if digest else "unreadable", run)
            by, use = first[digest]
            return UsedFile(path, use.part, by, use.client or None, use.round)

        return [row(*each) for each in self.by_file]


def _digest(entry: Entry, medium: Medium) -> str:
    try:
        return medium.read(bytes_of(entry.content))[1]
    except UnreadableError:
        return ""
