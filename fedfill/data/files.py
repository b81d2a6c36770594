"""Users' files and folders, on this machine or on S3."""

import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from fedfill.base.errors import InputError
from fedfill.base.seeds import derive_seed
from fedfill.storage.s3 import PREFIX
from fedfill.storage.store import default_s3

MAX_FILE_BYTES = 500 * 10**6  # of an image, a clip or a list
LITTER = {"__macosx", "__pycache__", "$recycle.bin", "system volume information", "@eadir"}
LITTER |= {"thumbs.db", "desktop.ini", "icon\r"}
LOCAL = LocalFileSystem()


@dataclass(frozen=True, slots=True)
class File:
    """Two short values, as a data set may have millions."""

    url: str
    version: int = 0  # another one whenever the file changes

    @classmethod
    def at(cls, url: str) -> "File | None":
        """None for a folder, and where there is nothing."""
        if url.startswith(PREFIX) and "/" not in url.removeprefix(PREFIX):
            return None  # a bucket, which a site's keys may not ask about
        try:
            about = _ask("info", url)
        except OSError:
            return None
        if about["type"] != "file":
            return None
        return _remote(about) if url.startswith(PREFIX) else _local(url)

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.url)[1].lower()

    @property
    def stem(self) -> str:
        return posixpath.splitext(posixpath.basename(self.url))[0]

    def size(self) -> int:
        return _ask("size", self.url)

    def read_bytes(self) -> bytes:
        """Anything but the whole file is an OSError."""
        if self.url.startswith(PREFIX):
            path = self.url.removeprefix(PREFIX)
            content = default_s3().request(default_s3().get, path, most_bytes=MAX_FILE_BYTES)
        else:
            content = Path(self.url).read_bytes() if self.size() <= MAX_FILE_BYTES else None
        if content is None:
            raise OSError(f"more than the limit of {MAX_FILE_BYTES // 10**6:,} MB")
        return content

    @contextmanager
    def on_disk(self, folder: Path) -> Iterator[Path]:
        """The file itself, or for the time being a copy in `folder`."""
        if not self.url.startswith(PREFIX):
            yield Path(self.url)
            return
        _ask("get_file", self.url, lpath=str(copy := folder / "download"))
        yield copy
        copy.unlink()

    def start(self, count: int) -> bytes:
        return _ask("cat_file", self.url, start=0, end=count)


def locate(source: str) -> str:
    return source.rstrip("/") if source.startswith(PREFIX) else str(Path(source).expanduser())


def absolute(source: str) -> str:
    is_local = not source.startswith((PREFIX, "hub:", "demo:"))
    return str(Path(locate(source)).resolve()) if is_local else source


def whole_url(url: str) -> str:
    """Unlike `absolute`, it follows no link."""
    return url if url.startswith(PREFIX) else posixpath.abspath(url)


def files_in(folder: str) -> list[File]:
    """Those directly inside, if there is such a folder."""
    try:
        if not folder.startswith(PREFIX):
            return [_local(item.path) for item in os.scandir(folder) if item.is_file()]
        found = _ask("ls", folder, detail=True)
    except (OSError, ValueError):
        return []
    return [_remote(about) for about in found if about["type"] == "file"]


def files_below(folder: str, hidden: Callable[[str], None] = lambda _: None) -> list[File]:
    """In order, through links. Hidden files and system litter are only told to `hidden`."""
    if not folder.startswith(PREFIX):
        if not Path(folder).is_dir():
            raise InputError(f"The data {folder} does not exist (looked in {Path.cwd()}).")
        return list(_walk(folder, frozenset(), hidden))
    root = folder.removeprefix(PREFIX)
    try:
        found = _ask("find", folder, detail=True)
    except FileNotFoundError:
        found = {}
    if not found:
        raise InputError(f"The data {folder} does not exist.")
    places = {path: path.removeprefix(f"{root}/").split("/") for path in found}
    files = []
    for path in sorted(found, key=places.__getitem__):
        if found[path]["type"] != "file" or "" in places[path]:  # the mark of a folder
            continue
        if any(map(is_litter, places[path])):
            hidden(path)
        else:
            files.append(_remote(found[path]))
    return files


def _ask(action: str, url: str, **options: Any) -> Any:
    """Call one of fsspec's methods. On S3 it sits out an outage."""
    if not url.startswith(PREFIX):
        return getattr(LOCAL, action)(url, **options)
    s3 = default_s3()
    return s3.request(getattr(s3.files, action), url.removeprefix(PREFIX), **options)


def _walk(folder: str, above: frozenset[Path], hidden: Callable[[str], None]) -> Iterator[File]:
    """fsspec's own walk follows no link, and would not notice a linked file change."""
    if (real := Path(folder).resolve()) in above:
        return
    for item in sorted(os.scandir(folder), key=lambda item: item.name):
        if is_litter(item.name):
            hidden(item.path)
        elif item.is_dir():
            yield from _walk(item.path, above | {real}, hidden)
        else:
            yield _local(item.path) if item.is_file() else File(item.path)


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.casefold() in LITTER


def _local(path: str) -> File:
    status = os.stat(path)  # noqa: PTH116  (a Path for each of a million files is slow)
    return File(path, hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns)))


def _remote(about: dict[str, object]) -> File:
    tag = str(about.get("ETag") or about.get("LastModified"))
    return File(f"{PREFIX}{about['name']}", derive_seed(0, tag, str(about["size"])))
