"""The data in a run's own process: that of simulated clients, and the test set."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic

import numpy as np

from fedfill.base.errors import InputError
from fedfill.data import upper_folders
from fedfill.data.apart import Reserved
from fedfill.data.classes import ClassMap
from fedfill.data.dataset import Dataset, Samples
from fedfill.data.decoding import decode_entries
from fedfill.data.entry import Entry
from fedfill.data.holdings import ClientData, Held, Holdings
from fedfill.data.modality import Medium, Modality
from fedfill.data.partition import partition
from fedfill.data.sources import list_entries, tidy_name
from fedfill.modalities.question.questions import ONE_CLASS, TEXT, read_questions
from fedfill.settings import Settings
from fedfill.settings.data import DataSettings


@dataclass(frozen=True)
class Sampling:
    """The part of the training data that a method uses."""

    classes: Callable[[int], int] = lambda count: count  # how many of the first are trained on
    per_class: int | None = None  # the most that a client trains on; it picks them itself
    why: str = ""  # the settings that say so, for the counts of what is left out


EVERYTHING = Sampling()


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

    def reserved(self) -> Reserved:
        """All that models are scored on in this process."""
        held_back = [client.validation for client in self.clients.values()]
        return Reserved([*held_back, *([self.test] if self.test else [])])


def read_splits(settings: Settings, medium: Medium) -> tuple[ClassMap, Dataset, Dataset, int]:
    """The classes, the training and test data, and how many images were skipped.

    The two may still overlap. `run_data` parts them.
    """
    return _splits(settings, medium, Counter())


def _splits(
    settings: Settings, medium: Medium, left_out: Counter[str]
) -> tuple[ClassMap, Dataset, Dataset, int]:
    data = settings.data
    if data.train is None:
        raise InputError("data.train is needed to simulate clients.")
    entries, *given = listed_entries(
        data, medium.kind, data.train, *([data.test] if data.test else [])
    )
    counts = Counter(sorted(entry.label for entry in entries))
    dropped = counts.keys() - dict(counts.most_common(data.commonest_classes)).keys()
    left_out["are not of data.commonest_classes"] = sum(counts[label] for label in dropped)
    entries = [entry for entry in entries if entry.label not in dropped]
    # A listed class that only the test data has is one that no client holds.
    unheld = {e.label for some in given for e in some} & set(map(tidy_name, data.classes)) - dropped
    classes = ClassMap.from_labels({*(entry.label for entry in entries), *unheld}, data.classes)
    train = decode_entries(data.train, entries, classes, medium, data.skip_unreadable)
    listed = len(entries)
    if data.test is None:
        train, test = _set_test_aside(train, data)
    else:
        entries = [entry for entry in given[0] if entry.label not in dropped]
        listed += len(entries)
        test = decode_entries(data.test, entries, classes, medium, data.skip_unreadable)
    return classes, train, test, listed - len(train) - len(test)


def listed_entries(data: DataSettings, kind: Modality, *sources: str) -> list[list[Entry]]:
    """Each source's entries, with one meaning for the upper folders of all."""
    listed = [(source, list_entries(source, kind)) for source in sources]
    # A coordinator may share its settings with a simulation, whose data.train it does not read.
    if data.train is None or data.train in sources:
        _refuse_idle_setting(data, any(upper_folders.has_upper_folders(*each) for each in listed))
    settled: list[list[Entry]] = []
    for source, entries in listed:
        sites = {entry.domain for each in settled for entry in each}
        settled.append(upper_folders.settled(source, entries, data.upper_folders, sites))
    return settled


def _refuse_idle_setting(data: DataSettings, applies: bool) -> None:
    if data.upper_folders and not applies:
        raise InputError(
            "data.upper_folders is set, but neither data.train nor data.test has folders above"
            " class folders. Remove it. A list or a table has group and domain columns for this."
        )


def run_data(
    settings: Settings, medium: Medium | None, sampling: Sampling = EVERYTHING
) -> RunData[Any]:
    """Without a medium, the data is questions."""
    if medium is None:
        return _questions(settings, sampling)
    if settings.sites.exchange:
        return coordinator_data(settings, medium)
    left_out: Counter[str] = Counter()
    return _deal(settings, medium.kind, sampling, *_splits(settings, medium, left_out), left_out)


def coordinator_data(settings: Settings, medium: Medium) -> RunData[Dataset]:
    """With real sites, the coordinator has the list of classes, and test data only if given."""
    data = settings.data
    classes = ClassMap.from_labels(map(tidy_name, data.classes), data.classes)
    listed = listed_entries(data, medium.kind, *([data.test] if data.test else []))
    if data.test is None:
        return RunData(classes, {}, None, "sites", 0)
    (entries,) = listed
    test = decode_entries(data.test, entries, classes, medium, data.skip_unreadable)
    return RunData(classes, {}, test, f"sites-{test.fingerprint()}", len(entries) - len(test))


def _questions(settings: Settings, sampling: Sampling) -> RunData[Samples]:
    data = settings.data
    _refuse_idle_setting(data, applies=False)
    test = read_questions(data.test) if data.test else None
    if settings.sites.exchange or data.train is None:
        return RunData(ONE_CLASS, {}, test, f"sites-{test.fingerprint()}" if test else "sites", 0)
    train = read_questions(data.train)
    if test is None:
        train, test = _set_test_aside(train, data)
    dealt = _deal(settings, TEXT, sampling, ONE_CLASS, train, test, 0, Counter())
    if not any(len(client.validation) for client in dealt.clients.values()):
        raise InputError("No question is held back. Raise data.validation_fraction, or give more.")
    return dealt


def _set_test_aside(whole: Held, data: DataSettings) -> tuple[Held, Held]:
    is_test = whole.held_out(data.test_fraction, "test")
    if not is_test.any() or is_test.all():
        raise InputError(f"{data.train} has too few samples or groups to split. Give data.test.")
    return whole[~is_test], whole[is_test]


def _deal(
    settings: Settings,
    kind: Modality,
    sampling: Sampling,
    classes: ClassMap,
    train: Held,
    test: Held,
    skipped: int,
    left_out: Counter[str],
) -> RunData[Held]:
    fingerprint = f"{train.fingerprint()}-{test.fingerprint()}"
    unsampled = f"are excluded by {sampling.why}"
    is_used = train.labels < sampling.classes(len(classes))
    train, left_out[unsampled] = train[is_used], int((~is_used).sum())
    shares = partition(train.labels, train.domains, settings.clients, settings.seed)
    left_out["are not of clients.classes_kept"] = len(train) - sum(map(len, shares.values()))
    fraction = settings.data.validation_fraction
    dealt = {name: ClientData.of(train[rows], fraction) for name, rows in shares.items()}
    clients, shared = _parted(dealt, test, kind.noun)
    if not any(len(client.train) for client in clients.values()):
        causes = "".join(f", as {count:,} {reason}" for reason, count in shared.items())
        advice = (
            "Test on other patients and files than you train on" if shared else "Give more data"
        )
        raise InputError(f"No client is left with anything to train on{causes}. {advice}.")
    if (most := sampling.per_class) is not None:
        counts = (np.bincount(client.train.labels) for client in clients.values())
        left_out[unsampled] += sum(int((n - most).clip(0).sum()) for n in counts)
    return RunData(classes, clients, test, fingerprint, skipped, dict(shared + left_out))


def _parted(
    clients: dict[str, ClientData[Held]], test: Held, noun: str
) -> tuple[dict[str, ClientData[Held]], Counter[str]]:
    """Test data outranks validation data, which outranks training data.

    This follows the dealing, so that a row that goes moves no other.
    """
    shared: Counter[str] = Counter()

    def without(samples: Held, reserved: Reserved, side: str) -> Held:
        patients, pictures = reserved.patients_in(samples), reserved.pictures_in(samples)
        shared[f"share a patient or group with the {side} data"] += int(patients.sum())
        shared[f"are copies of {side} {noun}s"] += int((pictures & ~patients).sum())
        return samples[~(patients | pictures)]

    tested = Reserved([test])
    held_back = {name: without(own.validation, tested, "test") for name, own in clients.items()}
    validated = Reserved(held_back.values())
    parted = {
        name: replace(
            own,
            train=without(without(own.train, tested, "test"), validated, "validation"),
            validation=held_back[name],
        )
        for name, own in clients.items()
    }
    return parted, +shared
