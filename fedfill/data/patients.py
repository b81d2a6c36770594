"""What counts as a patient: no placeholder, and no id that a whole site shares."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from fedfill.base.errors import InputError
from fedfill.data.entry import NO_DOMAIN, Entry, patient_key

TAG = "PatientID"
# What anonymisers and exports leave. A single 0 is a real id wherever counting starts there.
PLACEHOLDERS = frozenset(
    map(
        patient_key,
        (
            *("anon", "anonym", "anonymous", "anonymized", "anonymised", "anonymisiert"),
            *("deidentified", "de-identified", "removed", "redacted", "unknown", "unk", "missing"),
            *("none", "null", "na", "n/a", "#n/a", "<na>", "nan", "no id", "noid", "no_id"),
            *("patient", "patientid", "patient_id", "id", "dummy", "default", "empty"),
            *(mark * count for mark in "x*-?#._" for count in range(1, 17) if mark * count != "x"),
            *("0" * count for count in range(5, 17)),
        ),
    )
)


def is_placeholder(name: str) -> bool:
    return not name or patient_key(name) in PLACEHOLDERS


def with_tags(entries: Sequence[Entry], patients: Sequence[str | None]) -> list[Entry]:
    """A list's group replaces DICOM's. A patient's folder is joined by it, as one may have two.

    Each of `patients` is what `Medium.patient` gives.
    """
    patients = [
        tag if tag and entry.reads_tags and tag[16:] not in PLACEHOLDERS else None
        for entry, tag in zip(entries, patients, strict=True)
    ]
    tells_apart = len(set(filter(None, patients))) > 1
    grouped = list(entries)
    for row, (entry, patient) in enumerate(zip(entries, patients, strict=True)):
        if patient and not entry.group:
            grouped[row] = replace(entry, group=patient[:16], keys=(patient[16:],))
        elif patient and entry.keys and tells_apart:
            grouped[row] = replace(entry, keys=(*entry.keys, patient[16:]))
    return grouped


def with_joined_groups(entries: Collection[Entry]) -> list[Entry]:
    """Groups that share a patient become one, as when a DICOM patient has two folders."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to load

    links = {(entry.group, *entry.patients) for entry in entries if entry.group}
    joined = DisjointSet(dict.fromkeys(name for link in links for name in link))
    for group, *keys in links:
        for key in keys:
            joined.merge(group, key)
    firsts: dict[str, str] = {}
    names = {group: firsts.setdefault(joined[group], group) for group, *_ in sorted(links)}
    return [
        e if not e.group or names[e.group] == e.group else replace(e, group=names[e.group])
        for e in entries
    ]


def refuse_lone_patients(source: str, entries: Iterable[Entry], sites_are_clients: bool) -> None:
    """Such a site could only be all training data, or all held out."""
    sites: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        sites[entry.domain].append(entry)
    for site, (first, *others) in sorted(sites.items()):
        if not (first.group and others) or any(e.group != first.group for e in others):
            continue
        files = f"All {len(others) + 1:,} files of {f'{site} in ' * (site != NO_DOMAIN)}{source}"
        if first.keys and first.group not in first.keys:  # a folder's group is its key
            raise InputError(
                f"{files} have one {TAG}, so they cannot be split. If it stands for many patients,"
                f" set data.columns to {{{TAG}: ignore}}, and give the real ones in a list or as"
                " folders where you know them."
            )
        if sites_are_clients and site != NO_DOMAIN:
            raise InputError(
                f"{files} have one patient or group, so that client cannot be split. Give the real"
                " ones, or set that column to ignore in data.columns."
            )
