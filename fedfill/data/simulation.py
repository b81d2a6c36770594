"""The data in a run's own process: that of simulated clients, and the test set."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Generic

from fedfill.data.classes import ClassMap
from fedfill.data.dataset import Dataset, Samples
from fedfill.data.decoding import decode_entries
from fedfill.data.holdings import ClientData, Held, Holdings
from fedfill.data.media import medium_of
from fedfill.data.partition import partition
from fedfill.data.questions import ONE_CLASS, read_questions
from fedfill.data.sources import list_entries, tidy_name
from fedfill.errors import InputError
from fedfill.settings import Settings
from fedfill.settings.data import DataSettings

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunData(Generic[Held]):
    classes: ClassMap
    clients: dict[str, ClientData[Held]]
    test: Held | None
    fingerprint: str
    skipped: int  # unreadable images
    left_out: dict[str, int] = field(default_factory=dict)  # of training, by the reason

    def holdings(self) -> dict[str, Holdings]:
        return {name: data.holdings(len(self.classes)) for name, data in self.clients.items()}


def read_splits(settings: Settings) -> tuple[ClassMap, Dataset, Dataset, int]:
    """The classes, the training and test data, and how many images were skipped."""
    data, medium = settings.data, medium_of(settings)
    if data.train is None:
        raise InputError("data.train is needed to simulate clients.")
    entries = list_entries(data.train, medium.kind)
    commonest = Counter(sorted(entry.label for entry in entries)).most_common(
        data.commonest_classes
    )
    dropped = {entry.label for entry in entries} - dict(commonest).keys()
    entries = [entry for entry in entries if entry.label not in dropped]
    classes = ClassMap.from_labels((entry.label for entry in entries), data.classes)
    train = decode_entries(data.train, entries, classes, medium, data.skip_unreadable)
    listed = len(entries)
    if data.test is None:
        train, test = _set_test_aside(train, data)
    else:
        entries = [e for e in list_entries(data.test, medium.kind) if e.label not in dropped]
        listed += len(entries)
        test = decode_entries(data.test, entries, classes, medium, data.skip_unreadable)
        _warn_of_overlap(train, test, medium.kind.noun)
    return classes, train, test, listed - len(train) - len(test)


def run_data(settings: Settings) -> RunData[Any]:
    if settings.data.kind == "text":
        return _questions(settings)
    return coordinator_data(settings) if settings.sites.exchange else simulate(settings)


def simulate(settings: Settings) -> RunData[Dataset]:
    return _deal(settings, *read_splits(settings))


def coordinator_data(settings: Settings) -> RunData[Dataset]:
    """With real sites, the coordinator has the list of classes, and test data only if given."""
    data, medium = settings.data, medium_of(settings)
    classes = ClassMap.from_labels(map(tidy_name, data.classes), data.classes)
    if data.test is None:
        return RunData(classes, {}, None, "sites", 0)
    entries = list_entries(data.test, medium.kind)
    test = decode_entries(data.test, entries, classes, medium, data.skip_unreadable)
    return RunData(classes, {}, test, f"sites-{test.fingerprint()}", len(entries) - len(test))


def _questions(settings: Settings) -> RunData[Samples]:
    data = settings.data
    test = read_questions(data.test) if data.test else None
    if settings.sites.exchange or data.train is None:
        return RunData(ONE_CLASS, {}, test, f"sites-{test.fingerprint()}" if test else "sites", 0)
    train = read_questions(data.train)
    if test is None:
        train, test = _set_test_aside(train, data)
    _warn_of_overlap(train, test, "question")
    dealt = _deal(settings, ONE_CLASS, train, test, 0)
    if not any(len(client.validation) for client in dealt.clients.values()):
        raise InputError("No question is held back. Raise data.validation_fraction, or give more.")
    return dealt


def _set_test_aside(whole: Held, data: DataSettings) -> tuple[Held, Held]:
    is_test = whole.held_out(data.test_fraction, "test")
    if not is_test.any() or is_test.all():
        raise InputError(f"{data.train} has too few samples or groups to split. Give data.test.")
    return whole[~is_test], whole[is_test]


def _warn_of_overlap(train: Samples, test: Samples, noun: str) -> None:
    known = set(train.digests.tolist())
    if shared := sum(digest in known for digest in test.digests.tolist()):
        logger.warning("%d test %ss are also in the training data", shared, noun)


def _deal(
    settings: Settings, classes: ClassMap, train: Held, test: Held, skipped: int
) -> RunData[Held]:
    fingerprint = f"{train.fingerprint()}-{test.fingerprint()}"
    if settings.method == "fedmgp":
        train = train[train.labels < settings.fedmgp.base_classes(len(classes))]
    shares = partition(train.labels, train.domains, settings.clients, settings.seed)
    fraction = settings.data.validation_fraction
    clients = {name: ClientData.of(train[rows], fraction) for name, rows in shares.items()}
    if not any(len(client.train) for client in clients.values()):
        raise InputError("No client is left with anything to train on. Give more data.")
    return RunData(classes, clients, test, fingerprint, skipped)
