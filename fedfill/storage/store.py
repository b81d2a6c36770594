"""A folder on any fsspec file system, whose files appear whole or not at all."""

import posixpath
from pathlib import Path
from typing import TypeVar

import fsspec
from pydantic import BaseModel, ValidationError

from fedfill.errors import InputError

PARTIAL = ".partial"

Record = TypeVar("Record", bound=BaseModel)


class Store:
    def __init__(self, url: str | Path) -> None:
        self.url = str(url)
        self._files, self._root = fsspec.url_to_fs(self.url)

    def __truediv__(self, key: str) -> "Store":
        return Store(posixpath.join(self.url, key))

    def exists(self, key: str) -> bool:
        return self._files.exists(self._path(key))

    def names(self) -> list[str]:
        """The finished files and the folders directly inside, sorted."""
        if not self._files.isdir(self._root):
            return []
        paths = self._files.ls(self._root, detail=False)
        return sorted(posixpath.basename(path) for path in paths if not path.endswith(PARTIAL))

    def read(self, key: str) -> bytes:
        try:
            return self._files.cat_file(self._path(key))
        except FileNotFoundError:
            raise InputError(f"{self._path(key)} is missing.") from None

    def write(self, key: str, content: bytes) -> None:
        path = self._path(key)
        self._files.makedirs(posixpath.dirname(path), exist_ok=True)
        self._files.pipe_file(path + PARTIAL, content)
        self._files.mv(path + PARTIAL, path)

    def remove(self, key: str) -> None:
        """Remove a file or a folder, if it is there."""
        path = self._path(key)
        if self._files.exists(path):
            self._files.rm(path, recursive=True)

    def save(self, key: str, record: BaseModel) -> None:
        self.write(key, record.model_dump_json(indent=1).encode())

    def load(self, key: str, kind: type[Record]) -> Record:
        try:
            return kind.model_validate_json(self.read(key))
        except ValidationError as error:
            problem = error.errors()[0]
            if problem["loc"] == ("format",) and problem["type"] == "literal_error":
                raise InputError(f"{self._path(key)} is from a newer fedfill. Upgrade.") from None
            raise self.damaged(key, " ".join(map(str, (*problem["loc"], problem["msg"])))) from None

    def damaged(self, key: str, cause: object) -> InputError:
        return InputError(f"{self._path(key)} is damaged.", detail=str(cause))

    def _path(self, key: str) -> str:
        return posixpath.join(self._root, key)
