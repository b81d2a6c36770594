"""A folder on any fsspec file system, whose files appear whole or not at all."""

import posixpath
from pathlib import Path
from typing import BinaryIO, TypeVar

import fsspec
from pydantic import BaseModel, ValidationError

from fedfill.errors import InputError

PARTIAL = ".partial"
REPAIR = "`fedfill pool pull RUN` restores a run's files from its history."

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
        """The finished files and the folders directly inside, sorted, without hidden ones."""
        if not self._files.isdir(self._root):
            return []
        paths = self._files.ls(self._root, detail=False)
        names = map(posixpath.basename, paths)
        return sorted(name for name in names if name[0] != "." and not name.endswith(PARTIAL))

    def open(self, key: str) -> BinaryIO:
        try:
            return self._files.open(self._path(key))
        except FileNotFoundError:
            raise InputError(f"{self._path(key)} is missing.", detail=REPAIR) from None

    def read(self, key: str) -> bytes:
        with self.open(key) as stream:
            return stream.read()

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

    def load_all(self, kind: type[Record]) -> dict[str, Record]:
        return {name: self.load(name, kind) for name in self.names() if name.endswith(".json")}

    def damaged(self, key: str, cause: object) -> InputError:
        return InputError(f"{self._path(key)} is damaged.", detail=f"{cause}\n{REPAIR}")

    def _path(self, key: str) -> str:
        return posixpath.join(self._root, key)
