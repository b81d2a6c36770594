"""The site's own images, clips or questions: the only data that it reads."""

import logging
from dataclasses import replace
from pathlib import Path

from fedfill.base.errors import InputError, bullets, suggest
from fedfill.data.classes import ClassMap
from fedfill.data.dataset import Dataset, Samples
from fedfill.data.decoding import decode_entries
from fedfill.data.disk_cache import cache_in
from fedfill.data.entry import NO_DOMAIN, Entry, patient_key
from fedfill.data.modality import Medium, Modality, WrongKindError
from fedfill.data.sources import list_entries
from fedfill.data.upper_folders import has_upper_folders
from fedfill.modalities.question.questions import as_samples, list_questions
from fedfill.modalities.registry import MODALITIES, TEXT
from fedfill.storage.mailbox.listener import RefusalError

logger = logging.getLogger(__name__)


class OwnData:
    def __init__(self, source: str, skip_unreadable: bool, cache: Path) -> None:
        self.source, self._skip_unreadable, self._cache = source, skip_unreadable, cache
        with cache_in(cache):
            self._kind, self.entries = _of_any_kind(source)
        self._questions: Samples | None = None
        self._version = _version(self.entries)
        self._decoded: dict[tuple[tuple[str, ...], Medium], Dataset] = {}

    def look_again(self, kind: Modality) -> None:
        """Take up files that were added, changed or removed."""
        try:
            with cache_in(self._cache):
                entries = _list(self.source, kind)
            version = _version(entries)
        except (InputError, OSError) as error:
            raise RefusalError("data", str(error)) from None
        if version != self._version:
            self.entries, self._version, self._decoded = entries, version, {}
            self._questions = None
        self._kind = kind

    def folders(self) -> dict[str, str]:
        """By an entry's name, the folder above its class, which is taken for a patient's."""
        if self._kind == TEXT or not has_upper_folders(self.source, self.entries):
            return {}
        return {entry.name: patient_key(entry.domain) for entry in self.entries}

    def questions(self) -> Samples:
        if self._kind != TEXT:
            self.look_again(TEXT)
        # The tasks' names are those of files.
        self._questions = self._questions or as_samples(_without_domains(self.entries))
        return self._questions

    def decoded(self, classes: tuple[str, ...], medium: Medium) -> Dataset:
        if medium.kind != self._kind:
            self.look_again(medium.kind)
        if (classes, medium) not in self._decoded:
            self._decoded = {}  # so that two copies are never in memory
            self._decoded[classes, medium] = self._decode(classes, medium)
        return self._decoded[classes, medium]

    def _decode(self, classes: tuple[str, ...], medium: Medium) -> Dataset:
        if foreign := sorted({entry.label for entry in self.entries} - set(classes)):
            raise RefusalError(
                "classes",
                f"The run's classes are {', '.join(classes[:50])}. Rename or remove these of yours:"
                + bullets([f"{name}. {suggest(name, classes)}" for name in foreign]),
            )
        # The folders above the classes may be named after patients.
        entries = _without_domains(self.entries)
        try:
            known = ClassMap(names=classes)
            with cache_in(self._cache):
                return decode_entries(self.source, entries, known, medium, self._skip_unreadable)
        except InputError as error:
            raise RefusalError("data", str(error).replace("data.skip", "skip")) from None


def _of_any_kind(source: str) -> tuple[Modality, list[Entry]]:
    complaints = []
    for kind in MODALITIES.values():
        try:
            return kind, _list(source, kind)
        except WrongKindError as error:
            complaints.append(str(error))
    raise InputError("\n".join(complaints))


def _list(source: str, kind: Modality) -> list[Entry]:
    return list_questions(source) if kind == TEXT else list_entries(source, kind)


def _without_domains(entries: list[Entry]) -> list[Entry]:
    return [replace(entry, domain=NO_DOMAIN) for entry in entries]


def _version(entries: list[Entry]) -> int:
    return hash(tuple((e.name, e.label, e.group, e.version) for e in entries))
