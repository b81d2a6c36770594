"""A folder on this machine or on S3, whose files appear whole or not at all."""

import io
import json
import os
import posixpath
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar

from fsspec.implementations.local import LocalFileSystem
from pydantic import BaseModel, ValidationError

from fedfill.base.errors import InputError
from fedfill.storage import seal
from fedfill.storage.s3 import PREFIX, S3

PARTIAL = ".partial"
REPAIR = "`fedfill verify RUN --repair` restores a run's files from its history."

Record = TypeVar("Record", bound=BaseModel)

default_s3 = cache(S3)


class DamagedError(InputError):
    """A stored file is not as it was written."""


class MissingError(DamagedError):
    pass


class TooLargeError(InputError):
    pass


class Store:
    def __init__(self, url: str | Path, s3: S3 | None = None) -> None:
        self.url = str(url)
        self.s3 = (s3 or default_s3()) if self.url.startswith(PREFIX) else None
        if self.s3:
            self._files, self._root = self.s3.files, self.url.removeprefix(PREFIX).rstrip("/")
        else:
            self._files, self._root = LocalFileSystem(), os.path.abspath(self.url)  # noqa: PTH100

    @classmethod
    def at(cls, place: str | Path) -> Self:
        """The place as a user gave it."""
        if not str(place).startswith(PREFIX):
            if re.match(r"\w+://", str(place)):
                raise InputError(f"{place} must be a folder on this machine, or begin with s3://.")
            return cls(Path(place).expanduser().resolve())
        bucket, _, key = str(place).removeprefix(PREFIX).rstrip("/").partition("/")
        if not bucket or not key or any(mark in key for mark in "*?["):
            raise InputError(f"{place} must be s3://BUCKET/FOLDER, without * ? or [ in it.")
        return cls(f"{PREFIX}{bucket}/{key}")

    def __truediv__(self, key: str) -> "Store":
        inside = Store.__new__(
            Store
        )  # thousands are made in a round, and need not look anything up
        inside.url, inside.s3 = posixpath.join(self.url, key), self.s3
        inside._files, inside._root = self._files, self._path(key)
        return inside

    @property
    def name(self) -> str:
        return posixpath.basename(self._root)

    def clock(self) -> float:
        return self.s3.clock() if self.s3 else time.monotonic()

    def exists(self, key: str) -> bool:
        return self._do(self._files.exists, key)

    def names(self) -> list[str]:
        """The finished files and the folders directly inside, sorted, without hidden ones."""
        try:
            paths = self._do(self._files.ls, "", detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        # "Create folder" in S3's console makes an empty object whose key ends in a slash.
        names = {posixpath.basename(path) for path in paths if path != self._root} - {""}
        return sorted(name for name in names if name[0] != "." and not name.endswith(PARTIAL))

    def files(self, key: str = "") -> list[str]:
        """The keys of all files at or below `key`, unfinished ones too."""
        found = self._do(self._files.find, key, detail=True)  # on S3, an emptied folder too
        paths = (path for path, about in found.items() if about["type"] != "directory")
        return [posixpath.relpath(path, self._root) for path in paths if not path.endswith("/")]

    def size(self, key: str) -> int:
        return self._get(self._files.size, key)

    def open(self, key: str) -> BinaryIO:
        # A stream from S3 could break half-way, where nothing would try again.
        return io.BytesIO(self.read(key)) if self.s3 else self._get(self._files.open, key)

    def read(self, key: str, most_bytes: int | None = None) -> bytes:
        if self.s3:
            content = self._get(self.s3.get, key, most_bytes=most_bytes)
        elif most_bytes is None or self.size(key) <= most_bytes:
            content = self._get(self._files.cat_file, key)
        else:
            content = None
        if content is None:
            raise TooLargeError(f"{self._path(key)} is over the limit of {most_bytes:,} bytes.")
        return content

    def seal_of(self, key: str) -> str | None:
        """Of any file but a table, without reading the rest of it."""
        return seal.seal_of(self._get(self._files.cat_file, key, start=0, end=seal.HEAD_BYTES))

    def read_intact(self, key: str) -> bytes:
        """A file's content, checked against its seal."""
        if seal.is_broken(content := self.read(key)):
            raise self.damaged(key, seal.BROKEN)
        return content

    def read_json(self, key: str) -> dict[str, Any]:
        """Checked against its seal, and without it."""
        try:
            values = json.loads(self.read_intact(key))
        except (ValueError, RecursionError) as error:
            raise self.damaged(key, error) from None
        if not isinstance(values, dict):
            raise self.damaged(key, "It holds no JSON object.")
        values.pop(seal.KEY, None)
        return values

    def write(self, key: str, content: bytes) -> None:
        if self.s3:
            self._put(key, content, "overwrite")
            return
        path = self._path(key)
        self._files.makedirs(posixpath.dirname(path), exist_ok=True)
        self._files.pipe_file(path + PARTIAL, content)
        self._files.mv(path + PARTIAL, path)

    def sync(self, key: str) -> None:
        """Return only once a written file would survive a power cut."""
        for path in () if self.s3 else (self._path(key), posixpath.dirname(self._path(key))):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def create(self, key: str, content: bytes) -> bool:
        """On S3, write a file unless it is there, in one step. Return whether it is ours."""
        with suppress(FileExistsError):
            self._put(key, content, "create")
            return True
        with suppress(MissingError):
            return self.read(key) == content  # the first try may have arrived after all
        return False

    def discard(self, key: str) -> None:
        """Remove one file, if it is there."""
        with suppress(FileNotFoundError):
            self._do(self._files.rm_file, key)

    def remove(self, key: str) -> None:
        """Remove a file or a folder, if it is there."""
        if self.s3:
            for each in self.files(key):
                self.discard(each)
        elif self.exists(key):
            self._files.rm(self._path(key), recursive=True)

    def save(self, key: str, record: BaseModel) -> None:
        self.write(key, seal.sealed_json(record))

    def load(self, key: str, kind: type[Record]) -> Record:
        try:
            return kind.model_validate_json(json.dumps(self.read_json(key)))
        except ValidationError as error:
            problem = error.errors()[0]
            if problem["loc"] == ("format",) and problem["type"] == "literal_error":
                raise InputError(f"{self._path(key)} is from a newer fedfill. Upgrade.") from None
            raise self.damaged(key, " ".join(map(str, (*problem["loc"], problem["msg"])))) from None

    def load_all(self, kind: type[Record]) -> dict[str, Record]:
        return {name: self.load(name, kind) for name in self.names() if name.endswith(".json")}

    def damaged(self, key: str, cause: object) -> DamagedError:
        return DamagedError(f"{self._path(key)} is damaged.", detail=f"{cause}\n{REPAIR}")

    def missing(self, key: str) -> MissingError:
        return MissingError(f"{self._path(key)} is missing.", detail=REPAIR)

    def _get(self, action: Callable[..., Any], key: str, **options: Any) -> Any:
        try:
            return self._do(action, key, **options)
        except FileNotFoundError:
            raise self.missing(key) from None

    def _put(self, key: str, content: bytes, mode: str) -> None:
        try:
            self._do(self._files.pipe_file, key, data=content, mode=mode)
        except FileNotFoundError:
            raise InputError(f"The bucket of {self.url} does not exist.") from None

    def _do(self, action: Callable[..., Any], key: str, **options: Any) -> Any:
        path = self._path(key)
        return self.s3.request(action, path, **options) if self.s3 else action(path, **options)

    def _path(self, key: str) -> str:
        return posixpath.join(self._root, key).rstrip("/")
