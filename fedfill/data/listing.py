"""What a source holds, with an account of how it was read and of all that was passed over."""

import posixpath
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from pathspec import GitIgnoreSpec

from fedfill.base.errors import InputError
from fedfill.data.entry import Entry
from fedfill.data.files import File
from fedfill.data.modality import Modality
from fedfill.data.names import respelling, tidy_name
from fedfill.data.tables import TABLE_SUFFIXES
from fedfill.settings.data import DataSettings

USUAL = DataSettings()
# Such files were never meant as samples.
NOTES = TABLE_SUFFIXES | {"", ".txt", ".md", ".html", ".xml", ".yaml", ".yml", ".log", ".xlsx"}
NOTES |= {".py", ".ipynb", ".sh", ".dvc", ".lock", ".zip", ".cache"}


@dataclass
class Listing:
    source: str
    kind: Modality
    rules: DataSettings = USUAL
    entries: list[Entry] = field(default_factory=list)
    form: str = ""  # it follows "read as"
    columns: dict[str, str] = field(default_factory=dict)  # the role of each, or "ignore"
    marked: set[str] = field(default_factory=set)  # the labels, where each has a column
    ignored: Counter[str] = field(default_factory=Counter)  # by a reason that follows "they"
    examples: dict[str, str] = field(default_factory=dict)  # one for each reason
    lost: set[str] = field(default_factory=set)  # the reasons that cost what might be samples
    remarks: Counter[str] = field(default_factory=Counter)  # on how cells were read
    doubts: list[str] = field(default_factory=list)  # they matter only where the data is split
    applied: set[str] = field(default_factory=set)  # the parts of `rules` that it had a use for
    has_upper_folders: bool = False  # they stand as domains, and nothing says what they are

    @cached_property
    def declared(self) -> set[str]:
        """The classes that are known beforehand."""
        return set(map(tidy_name, self.rules.classes))

    def ignore(self, reason: str, name: str, *, is_sample: bool = True) -> None:
        self.ignored[reason] += 1
        self.examples.setdefault(reason, posixpath.basename(name))  # a folder may name a patient
        if is_sample:
            self.lost.add(reason)

    def ignore_hidden(self, name: str) -> None:
        self.ignore("are hidden, or the system's", name, is_sample=False)

    def ignore_other(self, file: File) -> None:
        kind = f"{file.suffix} files" if file.suffix[1:2].isalpha() else "files of unknown kinds"
        self.ignore(
            f"are {kind}, and no {self.kind.noun}s", file.url, is_sample=file.suffix not in NOTES
        )

    def verdict(self, path: str) -> bool | None:
        """Whether `data.ignore` leaves this path out, or keeps it. None if it has no say."""
        if not self.rules.ignore:
            return None
        found = self._patterns.check_file(tidy_name(path))
        if found.index is not None:
            self.applied.add(f"ignore {self.rules.ignore[found.index]}")
        return found.include

    def passes(self, path: str) -> bool:
        """Whether `data.ignore` lets it in. If not, it is counted."""
        if is_ignored := self.verdict(path):
            self.ignore("match data.ignore", path)
        return not is_ignored

    @cached_property
    def _patterns(self) -> GitIgnoreSpec:
        try:
            return GitIgnoreSpec.from_lines(map(tidy_name, self.rules.ignore))
        except ValueError as error:
            raise InputError(f"data.ignore has a pattern that cannot be read: {error}") from None

    def spell_as(self, known: Collection[str]) -> None:
        self.entries = spelt_as(self.entries, known)

    def keep_scored(self) -> None:
        """For use as test data. A source that has splits of its own gives only the last."""
        sides = {entry.side for entry in self.entries}
        if last := next((side for side in ("test", "validation") if side in sides), None):
            self._keep(sides - {last})

    def keep_unscored(self, *, or_validated: bool = False) -> None:
        """For use in training, where the test data is another source."""
        self._keep({"test", "validation"} if or_validated else {"test"})
        if not self.entries:
            raise InputError(f"All of {self.source} is marked as held out, and none as training.")

    def _keep(self, but: Collection[str | None]) -> None:
        for entry in self.entries:
            if entry.side in but:
                self.ignore(f"are marked {entry.side or 'with no split'}", entry.name)
        self.entries = [entry for entry in self.entries if entry.side not in but]

    def require_certain(self) -> None:
        if self.doubts:
            raise InputError(" ".join(dict.fromkeys(self.doubts)))

    def left_out(self) -> Counter[str]:
        return Counter({reason: n for reason, n in self.ignored.items() if reason in self.lost})

    def losses(self) -> str:
        return "".join(f" {count:,} {reason}." for reason, count in self.left_out().items())

    def account(self) -> Iterator[str]:
        sides = Counter(entry.side for entry in self.entries if entry.side)
        marked = _joined(f"{count:,} {side}" for side, count in sides.most_common())
        count = f"{len(self.entries):,} {self.kind.noun}{'s' * (len(self.entries) != 1)}"
        yield f"{self.source} is read as {self.form}: {count}{marked and f', marked {marked}'}."
        used = (f"{name} as the {role}" for name, role in self.columns.items() if role != "ignore")
        if self.columns:
            yield f"  Columns used: {_joined(used)}."
        if unused := [name for name, role in self.columns.items() if role == "ignore"]:
            yield f"  Columns ignored: {_joined(unused)}."
        for remark, number in self.remarks.items():
            yield f"  {remark}: {number:,}."
        for reason, number in self.ignored.most_common():
            yield f"  Ignored, as they {reason}: {number:,}, such as {self.examples[reason]}"


def spelt_as(entries: list[Entry], known: Collection[str]) -> list[Entry]:
    if not (spelling := respelling((name for e in entries for name in e.classes), known)):
        return entries
    return [
        replace(entry, label=spelling.get(entry.label, entry.label))
        if entry.labels is None
        else entry.with_labels(spelling.get(name, name) for name in entry.labels)
        for entry in entries
    ]


def _joined(items: Iterable[str], most: int = 30) -> str:
    items = list(items)
    return ", ".join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)
