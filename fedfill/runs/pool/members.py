"""Which samples are in the pool, and their pixels."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedfill.data.classes import ClassMap
from fedfill.data.modality import Medium
from fedfill.data.pixel_view import Pixels
from fedfill.runs.pool.samples import SampleKey, read_samples
from fedfill.runs.run_folder import RunFolder

Labelled = tuple[Pixels, NDArray[np.int64]]


class Member(SampleKey):
    holders: tuple[str, ...] = ()  # clients that have a copy


def apply_cap(members: Sequence[Member], cap: int) -> tuple[list[Member], list[Member]]:
    """Split members, oldest first, into those that stay and those beyond their class's cap."""
    surplus = Counter(member.label for member in members)
    stay: list[Member] = []
    leave: list[Member] = []
    for member in members:
        (leave if surplus[member.label] > cap else stay).append(member)
        surplus[member.label] -= 1
    return stay, leave


def labelled_pixels(
    folder: RunFolder, keys: Sequence[SampleKey], classes: ClassMap, medium: Medium
) -> Labelled:
    pixels = np.empty((len(keys), *medium.shape), dtype=np.uint8)
    for row, sample in enumerate(read_samples(folder, keys)):
        pixels[row], _ = medium.read(sample.content)
    return pixels, classes.indices([key.label for key in keys], "The pool")
