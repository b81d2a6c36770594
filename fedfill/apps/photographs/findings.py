"""What an audit finds of each photograph, the most suspect first."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image
from scipy.special import expit

from fedfill.apps.photographs import outliers
from fedfill.apps.photographs.album import Album
from fedfill.apps.photographs.opinion import Floats, Opinion
from fedfill.base.progress import track
from fedfill.data import likeness
from fedfill.data.entry import NO_DOMAIN, text_of_labels
from fedfill.data.labels import members
from fedfill.data.pixel_view import Rows
from fedfill.modalities.image.decoding import to_pixels
from fedfill.report.spreadsheet import as_csv

FLAGS = {
    "wrong_label": "The other photographs make another label likelier.",
    "near_duplicate": "It looks the same as another file.",
    "outlier": "It is far from every class.",
    "blank": "It is almost one colour.",
}
COLUMNS = ("file", "site", "label", "doubt", "looks_like", "duplicate_of", "distance", *FLAGS)


@dataclass(frozen=True)
class Photograph:
    row: int  # in the album
    file: str
    name: str  # the file, without the folder that all share
    site: str | None
    label: str
    doubt: float | None  # the chance that its label is wrong
    looks_like: str | None  # if it is
    original: int | None  # the row of which it is a copy
    distance: float  # from the nearest class
    findings: dict[str, str]  # by flag


@dataclass(frozen=True)
class Findings:
    album: Album
    by_row: dict[int, Photograph]

    @classmethod
    def of(cls, album: Album) -> Self:
        pictures = map(Image.fromarray, track(album.pixels, "Sketching"))
        sketches = np.stack([to_pixels(picture, likeness.SKETCH_SIZE) for picture in pictures])
        files = [entry.name.encode(errors="backslashreplace").decode() for entry in album.entries]
        # The shortest name is the original's, as people name a copy by adding to that.
        order = np.array(sorted(range(len(files)), key=lambda r: (len(files[r]), files[r])))
        originals = order[likeness.originals(sketches[order])][np.argsort(order)]
        doubts, rivals = _judge(album, _groups(album, originals))
        distances = outliers.distances(album.features, members(album.labels, len(album.classes)))
        far, blank = outliers.far_out(distances), likeness.blank(sketches)
        shared = _shared_folders(files)

        def describe(row: int) -> Photograph:
            entry, first = album.entries[row], int(originals[row])
            is_judged = not np.isnan(doubts[row])
            label = album.entries[first].label
            twin = files[first][shared:] + f", which is labelled {label}" * (label != entry.label)
            findings = {
                "wrong_label": doubts[row] > 0 and f"It looks like {rivals[row]}.",
                "near_duplicate": first != row and f"It looks the same as {twin}.",
                "outlier": far[row] and FLAGS["outlier"],
                "blank": blank[row] and FLAGS["blank"],
            }
            return Photograph(
                row=row,
                file=files[row],
                name=files[row][shared:],
                site=None if entry.domain == NO_DOMAIN else entry.domain,
                label=entry.label,
                doubt=float(expit(doubts[row])) if is_judged else None,
                looks_like=rivals[row] if is_judged else None,
                original=None if first == row else first,
                distance=float(distances[row]),
                findings={flag: text for flag, text in findings.items() if text},
            )

        return cls(album, {row: describe(row) for row in np.argsort(-doubts).tolist()})

    def having(self, flag: str | None = None) -> list[Photograph]:
        """Without a flag, all of them."""
        found = [each for each in self.by_row.values() if flag is None or flag in each.findings]
        return sorted(found, key=lambda e: -e.distance) if flag == "outlier" else found

    def summary(self) -> dict[str, Any]:
        flags = Counter(flag for each in self.having() for flag in each.findings)
        return {
            "images": len(self.by_row),
            "backbone": self.album.backbone.architecture,
            "unjudged": sum(each.doubt is None for each in self.having()),
            **{flag: flags[flag] for flag in FLAGS},
        }

    def record(self, photograph: Photograph) -> dict[str, Any]:
        original = None if photograph.original is None else self.by_row[photograph.original].file
        flags = {flag: flag in photograph.findings for flag in FLAGS}
        facts = vars(photograph) | flags | {"duplicate_of": original}
        return {name: facts[name] for name in COLUMNS}

    def as_csv(self, photographs: Iterable[Photograph]) -> bytes:
        return as_csv(COLUMNS, (self.record(each).values() for each in photographs))


def _shared_folders(files: list[str]) -> int:
    """The length of the path that they all start with."""
    first, last = min(files), max(files)
    return max(n for n in (0, *(m.end() for m in re.finditer("/", first))) if first[:n] == last[:n])


def _groups(album: Album, originals: Rows) -> Rows:
    """A patient's photographs go together, and so do copies. One patient alone is no group."""
    patients = [album.entries[row].group for row in originals]
    if len(set(patients)) == 1:
        return originals
    names = [patient or f"row {row}" for patient, row in zip(patients, originals, strict=True)]
    return np.unique(names, return_inverse=True)[1]


def _judge(album: Album, groups: Rows) -> tuple[Floats, list[str]]:
    """Each label's doubt, and the label that it may be instead."""
    names, labels = np.array(album.classes.names), album.labels
    if labels.ndim == 1:
        opinion = Opinion.on(album.features, labels, groups)
        return opinion.doubt, names[opinion.rival].tolist()
    # Of several, each is there or not. A photograph has the doubt of its most doubtful.
    opinions = [Opinion.on(album.features, column, groups) for column in labels.T]
    doubts, rivals = np.stack([each.doubt for each in opinions], axis=1), labels == 1
    rivals[np.arange(len(labels)), np.nan_to_num(doubts, nan=-np.inf).argmax(axis=1)] ^= True
    return np.fmax.reduce(doubts, axis=1), [text_of_labels(names[r]) for r in rivals]
