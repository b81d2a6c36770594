"""`A/CLASS/*.png` may hold sites or patients. Taken for sites, patients would straddle splits."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import median

from fedfill.base.errors import InputError
from fedfill.data.entry import NO_DOMAIN, Entry, patient_key
from fedfill.data.layout import MANY_FOLDERS, most, upside_down
from fedfill.data.listing import Listing

FEW_FILES = 30
PERSON = re.compile(r"(p|pt|pat|patient|mrn|id|case|study|sub|subj|subject)[\W_]*\d", re.IGNORECASE)
NUMBER = re.compile(r"\d{3}|^\d+$")


def settle(listing: Listing, sites: Collection[str] = ()) -> None:
    """As the setting has it. No message names a folder, as it may be named after a patient."""
    source, entries, meaning = listing.source, listing.entries, listing.rules.upper_folders
    if meaning == "sites" or not listing.has_upper_folders:
        return
    if _is_upside_down(entries, surely=meaning == "patients"):
        raise upside_down(source, "patient", "class/patient")
    if meaning == "patients":
        take_for_patients(listing)
    elif {entry.domain for entry in entries} <= {*sites}:
        return
    elif doubt := _doubt(entries):
        raise InputError(
            f"The folders above the classes in {source} may be patients, as {doubt}. Set"
            " data.upper_folders to patients, and each stays on one side of every split, unnamed."
            " Or set it to sites, and each is split like any other data, and named in reports."
            " If they are the classes themselves, set data.layout to class."
        )
    elif _shares_no_class(entries) and not {e.label for e in entries} <= listing.declared:
        raise upside_down(source, "any", "class/any")


def unname_if_doubtful(listing: Listing) -> None:
    """For scoring alone, where nothing is split and so nobody need be asked."""
    meaning = listing.rules.upper_folders
    if listing.has_upper_folders and meaning != "sites" and (meaning or _doubt(listing.entries)):
        take_for_patients(listing)


def take_for_patients(listing: Listing) -> None:
    keys = {name: patient_key(name) for name in {entry.domain for entry in listing.entries}}
    listing.form = listing.form.replace("site", "patient")
    listing.entries = [
        replace(entry, domain=NO_DOMAIN, group=keys[entry.domain], keys=(keys[entry.domain],))
        for entry in listing.entries
    ]


def _doubt(entries: Sequence[Entry]) -> str | None:
    held: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        held[entry.domain][entry.label] += 1
    if len(held) == 1:
        return None
    signs = {
        f"there are {len(held):,} of them": len(held) >= MANY_FOLDERS,
        f"most hold under {FEW_FILES} files": median(n.total() for n in held.values()) < FEW_FILES,
        "most hold a single class": most([len(classes) == 1 for classes in held.values()]),
        "their names look like ids": most([PERSON.match(n) or NUMBER.search(n) for n in held]),
    }
    return next(filter(signs.get, signs), None)


def _shares_no_class(entries: Sequence[Entry]) -> bool:
    """As with classes and their kinds."""
    pairs = {(entry.domain, entry.label) for entry in entries}
    return len(dict(pairs)) > 1 and len({label for _, label in pairs}) == len(pairs)


def _is_upside_down(entries: Sequence[Entry], surely: bool) -> bool:
    pairs = {(entry.domain, entry.label) for entry in entries}
    inner = Counter(label for _, label in pairs)
    if len(inner) <= (upper := len({domain for domain, _ in pairs})):
        return False
    if most([PERSON.match(name) for name in inner]):
        return True
    if surely or len(inner) < MANY_FOLDERS:
        return False
    # Sites mostly share their classes, and few patients are in more than one.
    unshared = upper > 1 and most([count == 1 for count in inner.values()])
    return unshared or most([len(name) > 3 and name.isdigit() for name in inner])
