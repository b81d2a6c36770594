"""A command may replace the files that it wrote before, and no others."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedfill.base.errors import InputError
from fedfill.storage.store import Store

PAGE_MARK = b"<title>fedfill: "


def require_ours(folder: Store, marks: Mapping[str, bytes]) -> None:
    """`marks` gives each file that is to be written, and bytes that ours always hold."""

    def is_ours(name: str) -> bool:
        return not Path(folder.url, name).is_dir() and marks[name] in folder.read(name)

    refuse(folder, [name for name in marks if folder.exists(name) and not is_ours(name)])


def refuse(folder: Store, theirs: Sequence[str]) -> None:
    if theirs:
        raise InputError(
            f"{folder.url} has {', '.join(theirs)}, which this command did not write and will not"
            " replace. Choose another --out."
        )
