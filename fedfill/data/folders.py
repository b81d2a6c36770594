"""Class folders, and folders of sites or domains that each hold class folders."""

import sys
from collections import Counter
from collections.abc import Sequence

from fedfill.base.errors import InputError, bullets
from fedfill.data.entry import NO_DOMAIN, Entry
from fedfill.data.files import File
from fedfill.data.modality import Modality, WrongKindError

SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}


def read_folders(root: str, files: Sequence[File], kind: Modality) -> list[Entry]:
    if not (files := [file for file in files if kind.holds(file)]):
        raise WrongKindError(f"{root} holds no {kind.name} files ({kind.formats}).")

    def place(file: File) -> list[str]:
        return file.url.removeprefix(root).lstrip("/").split("/")[:-1]

    depth = max((1, 2), key=Counter(len(place(file)) for file in files).__getitem__)
    if strays := [file.url for file in files if len(place(file)) != depth]:
        raise InputError(
            f"Files in {root} must all lie in CLASS/ or all in DOMAIN/CLASS/. These do not:"
            + bullets(strays, most=10)
        )
    entries = []
    for file in files:
        *above, label = map(sys.intern, place(file))
        entries.append(Entry(file.url, file, label, above[0] if above else NO_DOMAIN))
    if {entry.domain.casefold() for entry in entries} <= SPLIT_NAMES:
        raise InputError(
            f"{root} holds training and test splits, not domains."
            " Point data.train and data.test at the folders inside it."
        )
    return entries
