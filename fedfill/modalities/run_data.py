"""The data in a run's own process: that of simulated clients, and the test set."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic

import numpy as np

from fedfill.base.errors import InputError
from fedfill.data.apart import Reserved
from fedfill.data.classes import ClassMap
from fedfill.data.contradictions import CONTRADICTED, contradicted
from fedfill.data.coverage import mended
from fedfill.data.dataset import Dataset
from fedfill.data.decoding import decode_entries
from fedfill.data.entry import Entry
from fedfill.data.holdings import ClientData, Held, Holdings
from fedfill.data.label_sets import is_no_finding, require_columns
from fedfill.data.labels import strata
from fedfill.data.listing import Listing
from fedfill.data.modality import Medium, Modality
from fedfill.data.names import tidy_name
from fedfill.data.partition import partition
from fedfill.data.patients import refuse_lone_patients
from fedfill.modalities.question.questions import ONE_CLASS, TEXT, as_samples
from fedfill.modalities.sources import settled_listings
from fedfill.settings import Settings
from fedfill.settings.data import DataSettings

MOVED = "were moved to the test data, which lacked their class"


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
    listings: Sequence[Listing] = ()  # how each source was read
    sites: frozenset[str] = frozenset()  # its domains and clients, also those that are left out

    def holdings(self) -> dict[str, Holdings]:
        return {name: data.holdings(len(self.classes)) for name, data in self.clients.items()}

    def reserved(self) -> Reserved:
        """All that models are scored on in this process."""
        held_back = [client.validation for client in self.clients.values()]
        return Reserved([*held_back, *([self.test] if self.test else [])])


@dataclass(frozen=True)
class _Splits(Generic[Held]):
    """The two may still overlap. `_deal` parts them."""

    classes: ClassMap
    train: Held
    test: Held
    fingerprint: str
    skipped: int
    left_out: Counter[str]
    listings: Sequence[Listing]
    domains: frozenset[str]


def run_data(
    settings: Settings, medium: Medium | None, sampling: Sampling = EVERYTHING
) -> RunData[Any]:
    """Without a medium, the data is questions."""
    if settings.sites.exchange or (medium is None and settings.data.train is None):
        return coordinator_data(settings, medium)
    dealt = _deal(settings, medium.kind if medium else TEXT, sampling, _splits(settings, medium))
    if medium is None and not any(len(client.validation) for client in dealt.clients.values()):
        raise InputError("No question is held back. Raise data.validation_fraction, or give more.")
    return dealt


def read_splits(settings: Settings, medium: Medium) -> tuple[ClassMap, Dataset, Dataset, int]:
    """The classes, the training and test data, and how many images were skipped.

    The two may still overlap. `run_data` parts them.
    """
    splits = _splits(settings, medium)
    return splits.classes, splits.train, splits.test, splits.skipped


def coordinator_data(settings: Settings, medium: Medium | None) -> RunData[Any]:
    """With real sites, the coordinator has the list of classes, and test data only if given."""
    classes = (
        _class_map(map(tidy_name, settings.data.classes), settings.data) if medium else ONE_CLASS
    )
    if classes.multi_label and (void := next(filter(is_no_finding, classes.names), None)):
        raise InputError(f"Sites read {void} as no label at all. Remove it from data.classes.")
    _, listing = _listings(settings, medium, None)
    if listing is None:
        return RunData(classes, {}, None, "sites", 0)
    test = _decoded(listing, classes, medium)
    fingerprint, skipped = f"sites-{test.fingerprint()}", len(listing.entries) - len(test)
    test = test[~contradicted(test)[0]]
    return RunData(classes, {}, test, fingerprint, skipped, listings=[listing])


def _listings(
    settings: Settings, medium: Medium | None, train: str | None
) -> tuple[Listing | None, Listing | None]:
    kind, has_gallery = medium.kind if medium else TEXT, bool(settings.generator.gallery)
    return settled_listings(settings.data, kind, train, has_gallery=has_gallery)


def _decoded(listing: Listing, classes: ClassMap, medium: Medium | None) -> Any:
    if medium is None:
        return as_samples(listing.entries)
    source, entries = listing.source, listing.entries
    require_columns(listing, classes.names)
    data = decode_entries(source, entries, classes, medium, listing.rules.skip_unreadable)
    if lost := sorted(_classes_in(entries) - _classes_in(data.entries)):
        raise InputError(
            f"No {medium.kind.noun} of {', '.join(lost[:20])} in {source} can be read. Mend them,"
            " or leave that class out with data.ignore."
        )
    return data


def _splits(settings: Settings, medium: Medium | None) -> _Splits[Any]:
    learnt, tested = _listings(settings, medium, settings.data.train)
    if learnt is None:
        raise InputError("data.train is needed to simulate clients.")
    listings, left_out = [learnt, *([tested] if tested else [])], learnt.left_out()
    for reason, count in tested.left_out().items() if tested else ():
        left_out[f"are in the test data, and {reason}"] = count
    domains = frozenset(entry.domain for listing in listings for entry in listing.entries)
    for listing in listings if settings.clients.without else ():
        listing.entries = [e for e in listing.entries if e.domain not in settings.clients.without]
        if not listing.entries:
            raise InputError(f"clients.without leaves nothing of {listing.source}.")
    classes = _choose_classes(listings, left_out) if medium else ONE_CLASS
    whole, *given = parts = [_decoded(listing, classes, medium) for listing in listings]
    skipped = sum(len(each.entries) for each in listings) - sum(map(len, parts))
    refuse_lone_patients(learnt.source, whole.entries, settings.clients.partition == "natural")

    is_test = whole.marked("test")
    if is_drawn := not given and not is_test.any():
        is_test = whole.held_out(settings.data.test_fraction, "test") & ~whole.marked("validation")
    test = given[0] if given else whole[is_test]
    # All that follows is decided by these, so a stored run knows its data whatever is left out.
    fingerprint = f"{whole[~is_test].fingerprint()}-{test.fingerprint()}"

    is_odd, *in_given = odd = contradicted(*parts)
    left_out[CONTRADICTED] = sum(int(rows.sum()) for rows in odd)
    whole, is_test = whole[~is_odd], is_test[~is_odd]
    if is_drawn:
        is_test, drawn = mended(whole, is_test), is_test
        left_out[MOVED] = int((is_test & ~drawn).sum())
    train, test = whole[~is_test], test[~in_given[0]] if given else whole[is_test]
    if not len(train) or not len(test):
        raise InputError(f"{learnt.source} has too few samples or groups to split. Give data.test.")
    return _Splits(classes, train, test, fingerprint, skipped, left_out, listings, domains)


def _choose_classes(listings: Sequence[Listing], left_out: Counter[str]) -> ClassMap:
    """The listings lose the entries of any class that is not wanted, or only that label."""
    first, data = listings[0], listings[0].rules
    learnt = (entry for entry in first.entries if entry.side != "test")
    counts = Counter(sorted(name for entry in learnt for name in entry.classes))
    dropped = counts.keys() - dict(counts.most_common(data.commonest_classes)).keys()
    if not data.multi_label:
        left_out["are not of data.commonest_classes"] = sum(counts[label] for label in dropped)
    for listing in listings if dropped else ():
        if data.multi_label:
            listing.entries = [e.with_labels({*e.classes} - dropped) for e in listing.entries]
        else:
            listing.entries = [entry for entry in listing.entries if entry.label not in dropped]
    # A listed class that only the test data has is one that no client holds.
    unheld = _classes_in(entry for each in listings for entry in each.entries) & first.declared
    return _class_map((counts.keys() - dropped) | unheld, data)


def _class_map(names: Iterable[str], data: DataSettings) -> ClassMap:
    return ClassMap.from_labels(names, data.classes, multi_label=data.multi_label)


def _classes_in(entries: Iterable[Entry]) -> set[str]:
    return {name for entry in entries for name in entry.classes}


def _deal(
    settings: Settings, kind: Modality, sampling: Sampling, splits: _Splits[Held]
) -> RunData[Held]:
    classes, train, test, left_out = splits.classes, splits.train, splits.test, splits.left_out
    unsampled = f"are excluded by {sampling.why}"
    if (used := sampling.classes(len(classes))) < len(classes):
        is_used = train.labels < used
        train, left_out[unsampled] = train[is_used], int((~is_used).sum())
    dealing, without = settings.clients, settings.clients.without
    if without:  # a round cannot wait for them
        dealing = dealing.model_copy(update={"per_round": 1})
    shares = partition(strata(train.labels), train.domains, dealing, settings.seed)
    left_out["are not of clients.classes_kept"] = len(train) - sum(map(len, shares.values()))
    fraction = settings.data.validation_fraction
    dealt = {name: ClientData.of(train[rows], fraction) for name, rows in shares.items()}
    absent = sorted(dealt.keys() & {*without})
    dealt = {name: own for name, own in dealt.items() if name not in absent}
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
    reasons = dict(shared + left_out)
    fingerprint, sites = "-".join([splits.fingerprint, *absent]), splits.domains | {*shares}
    return RunData(
        classes, clients, test, fingerprint, splits.skipped, reasons, splits.listings, sites
    )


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
