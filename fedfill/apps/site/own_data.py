"""The site's own images, clips or questions: the only data that it reads."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from fedfill.base.errors import InputError, bullets, suggest
from fedfill.data.classes import ClassMap
from fedfill.data.contradictions import uncontradicted
from fedfill.data.dataset import Dataset, Samples
from fedfill.data.decoding import decode_entries
from fedfill.data.disk_cache import cache_in
from fedfill.data.entry import NO_DOMAIN, Entry, patient_key
from fedfill.data.label_sets import require_columns
from fedfill.data.listing import Listing, spelt_as
from fedfill.data.modality import Medium, Modality, WrongKindError
from fedfill.data.patients import refuse_lone_patients
from fedfill.modalities.question.questions import as_samples
from fedfill.modalities.registry import MODALITIES, TEXT
from fedfill.modalities.sources import listing_of, refuse_idle_rules
from fedfill.settings.data import DataSettings, Reading
from fedfill.storage.mailbox.listener import RefusalError

logger = logging.getLogger(__name__)


class OwnData:
    def __init__(
        self, source: str, skip_unreadable: bool, cache: Path, reading: Reading | None = None
    ) -> None:
        self.source, self._skip_unreadable, self._cache = source, skip_unreadable, cache
        self._rules = DataSettings(**dict(reading or {}))
        with cache_in(cache):
            self._take_up(_of_any_kind(source, self._rules))

    def _take_up(self, listing: Listing) -> None:
        for line in listing.account():
            logger.info("%s", line)
        self._listing, self._kind, self.entries = listing, listing.kind, listing.entries
        self._version = _version(listing)
        self._questions: Samples | None = None
        self._decoded: dict[tuple[tuple[str, ...], Medium], Dataset] = {}

    def look_again(self, kind: Modality) -> None:
        """Take up files that were added, changed or removed."""
        try:
            with cache_in(self._cache):
                listing = _list(self.source, kind, self._rules)
            version = _version(listing)
        except (InputError, OSError) as error:
            raise RefusalError("data", str(error)) from None
        if version != self._version:
            self._take_up(listing)

    def folders(self) -> dict[str, str]:
        """By an entry's name, the folder above its class, which is taken for a patient's."""
        if not self._listing.has_upper_folders:
            return {}
        return {entry.name: patient_key(entry.domain) for entry in self.entries}

    def questions(self) -> Samples:
        if self._kind != TEXT:
            self.look_again(TEXT)
        if self._questions is None:
            with _refusing():  # the tasks' names are those of files
                self._questions = uncontradicted(as_samples(_without_domains(self.entries)))
        return self._questions

    def decoded(self, classes: tuple[str, ...], medium: Medium) -> Dataset:
        if medium.kind != self._kind:
            self.look_again(medium.kind)
        if (classes, medium) not in self._decoded:
            self._decoded = {}  # so that two copies are never in memory
            self._decoded[classes, medium] = self._decode(classes, medium)
        return self._decoded[classes, medium]

    def _decode(self, classes: tuple[str, ...], medium: Medium) -> Dataset:
        # The folders above the classes may be named after patients.
        entries = spelt_as(_without_domains(self.entries), classes)
        if foreign := sorted({name for entry in entries for name in entry.classes} - set(classes)):
            raise RefusalError(
                "classes",
                f"The run's classes are {', '.join(classes[:50])}. Rename these of yours, or say"
                " with data.layout or data.ignore in the policy what else they are:"
                + bullets([f"{name}. {suggest(name, classes)}" for name in foreign]),
            )
        with _refusing(), cache_in(self._cache):
            require_columns(self._listing, classes)
            known = ClassMap(names=classes, multi_label=self._rules.multi_label)
            data = decode_entries(self.source, entries, known, medium, self._skip_unreadable)
            if not self._listing.has_upper_folders:
                refuse_lone_patients(self.source, data.entries, sites_are_clients=False)
            return uncontradicted(data)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise RefusalError("data", str(error).replace("data.skip", "skip")) from None


def _of_any_kind(source: str, rules: DataSettings) -> Listing:
    complaints = []
    for kind in MODALITIES.values():
        try:
            return _list(source, kind, rules)
        except WrongKindError as error:
            complaints.append(str(error))
    raise InputError("\n".join(dict.fromkeys(complaints)))


def _list(source: str, kind: Modality, rules: DataSettings) -> Listing:
    listing = listing_of(source, kind, rules)
    refuse_idle_rules(rules, [listing])
    listing.require_certain()
    if listing.has_upper_folders:
        listing.form = listing.form.replace("site", "patient")
    return listing


def _without_domains(entries: list[Entry]) -> list[Entry]:
    return [replace(entry, domain=NO_DOMAIN) for entry in entries]


def _version(listing: Listing) -> int:
    rows = ((e.name, e.label, e.group, e.side, e.version) for e in listing.entries)
    return hash((listing.kind.name, *rows))
