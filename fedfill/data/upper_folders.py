"""`A/CLASS/*.png` may hold sites or patients. Taken for sites, patients would straddle splits."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import median

from fedfill.base.errors import InputError
from fedfill.data.entry import NO_DOMAIN, Entry, patient_key
from fedfill.data.files import File, locate
from fedfill.settings.data import UpperFolders

MANY_FOLDERS = 10
FEW_FILES = 30
PERSON = re.compile(r"(p|pt|pat|patient|mrn|id|case|study|sub|subj|subject)[\W_]*\d", re.IGNORECASE)
NUMBER = re.compile(r"\d{3}|^\d+$")


def has_upper_folders(source: str, entries: Sequence[Entry]) -> bool:
    """The domains in a list or a table are what their column says."""
    root, first = locate(source), entries[0].content
    is_inside = isinstance(first, File) and first.url.startswith(root) and not File.at(root)
    return is_inside and entries[0].name.removeprefix(root).lstrip("/").count("/") == 2


def settled(
    source: str, entries: list[Entry], meaning: UpperFolders | None, sites: Collection[str] = ()
) -> list[Entry]:
    """As the setting has it. No message names a folder, as it may be named after a patient."""
    if meaning == "sites" or not has_upper_folders(source, entries):
        return entries
    if _is_upside_down(entries, surely=meaning == "patients"):
        raise InputError(
            f"{source} looks like CLASS/PATIENT/, but the inner folders are read as the classes."
            " Lay it out as PATIENT/CLASS/, or give a CSV list with a patient column. If it does"
            " hold sites with their classes, set data.upper_folders to sites."
        )
    if meaning == "patients":
        return as_patients(entries)
    if not {entry.domain for entry in entries} <= {*sites} and (doubt := _doubt(entries)):
        raise InputError(
            f"The folders above the classes in {source} may be patients, as {doubt}. Set"
            " data.upper_folders to patients, and each stays on one side of every split, unnamed."
            " Or set it to sites, and each is split like any other data, and named in reports."
        )
    return entries


def unnamed_if_doubtful(source: str, entries: list[Entry]) -> list[Entry]:
    """For scoring alone, where nothing is split and so nobody need be asked."""
    is_doubtful = has_upper_folders(source, entries) and _doubt(entries)
    return as_patients(entries) if is_doubtful else entries


def as_patients(entries: Sequence[Entry]) -> list[Entry]:
    keys = {name: patient_key(name) for name in {entry.domain for entry in entries}}
    return [
        replace(entry, domain=NO_DOMAIN, group=keys[entry.domain], keys=(keys[entry.domain],))
        for entry in entries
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
        "most hold a single class": _most([len(classes) == 1 for classes in held.values()]),
        "their names look like ids": _most([PERSON.match(n) or NUMBER.search(n) for n in held]),
    }
    return next(filter(signs.get, signs), None)


def _is_upside_down(entries: Sequence[Entry], surely: bool) -> bool:
    pairs = {(entry.domain, entry.label) for entry in entries}
    inner = Counter(label for _, label in pairs)
    if len(inner) <= (upper := len({domain for domain, _ in pairs})):
        return False
    if _most([PERSON.match(name) for name in inner]):
        return True
    if surely or len(inner) < MANY_FOLDERS:
        return False
    # Sites mostly share their classes, and few patients are in more than one.
    unshared = upper > 1 and _most([count == 1 for count in inner.values()])
    return unshared or _most([len(name) > 3 and name.isdigit() for name in inner])


def _most(cases: Sequence[object]) -> bool:
    return 2 * sum(map(bool, cases)) > len(cases)
