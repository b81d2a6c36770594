"""What DVC must watch besides a list: the files that it names."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedfill.data.listing import Listing

MOST_FOLDERS = 20


def listed_folders(listings: Sequence["Listing"], project: Path) -> list[Path] | None:
    """None where DVC cannot watch them: on S3, or in a folder that also holds the project."""
    from fedfill.data.files import File

    watched: set[Path] = set()
    for listing in listings:
        source = Path(os.path.abspath(listing.source))  # noqa: PTH100  (a link stays a link)
        files = (entry.content.url for entry in listing.entries if isinstance(entry.content, File))
        places = {url.rpartition("/")[0] for url in files}
        if any("://" in place for place in places):
            return None
        folders = {Path(os.path.abspath(place or "/")) for place in places}  # noqa: PTH100
        tops = {_top(each, source.parent) for each in folders if not each.is_relative_to(source)}
        watched |= {Path(os.path.commonpath(tops))} if len(tops) > MOST_FOLDERS else tops
    if any(project.resolve().is_relative_to(folder.resolve()) for folder in watched):
        return None
    return sorted(folder for folder in watched if watched.isdisjoint(folder.parents))


def _top(folder: Path, home: Path) -> Path:
    """The list may come to name more folders inside the one beside it."""
    return home.joinpath(*folder.relative_to(home).parts[:1]) if home in folder.parents else folder
