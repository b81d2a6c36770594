"""DVC remotes: where a history's files go, and where a purge must follow them."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fedfill.base import hosts
from fedfill.base.errors import InputError
from fedfill.base.progress import track
from fedfill.runs.history.objects import FOLDER_MARK, intact, md5

ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
AMAZON = "https://s3.amazonaws.com"


@dataclass(frozen=True)
class Remote:
    url: str
    _store: Any  # DVC's object database
    _endpoint_url: str | None

    def missing(self, names: Collection[str]) -> set[str]:
        with self._reaching():
            return set(names) - set(self._store.oids_exist(list(names)))

    def upload(self, names: Collection[str], read: Callable[[str], bytes]) -> None:
        # DVC takes a folder's listing as proof that its files have arrived, so listings go last.
        for name in track(sorted(names, key=lambda each: each.endswith(FOLDER_MARK)), "Pushing"):
            content = read(name)
            with self._reaching():
                self._store.add_bytes(name, content)

    def download(self, name: str) -> bytes | None:
        """None if it is missing or damaged."""
        with self._reaching(), suppress(FileNotFoundError):
            content = self._store.fs.cat_file(self._store.oid_to_path(name))
            return content if intact(name, content) else None
        return None

    def erase(self, names: Collection[str]) -> None:
        for name in set(names) - self.missing(names):
            with self._reaching():
                self._store.delete(name)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        if self.url.startswith(("http", "webdav")):
            hosts.approach("The DVC remote", self.url.replace("webdav", "http", 1))
        else:
            hosts.announce("The DVC remote", self.url)
        named = (self._endpoint_url, *map(os.environ.get, ENDPOINT_VARIABLES))
        if self.url.startswith("s3://"):
            hosts.approach("The remote's S3 server", next(filter(None, named), AMAZON))
        try:
            yield
        # Each kind of storage has its own family of errors.
        except Exception as error:
            raise InputError(
                f"The remote {self.url} cannot be used. Check its address and your keys, then"
                " repeat the command. Nothing is lost.",
                detail=f"{type(error).__name__}: {error}",
            ) from None


def remotes_of(root: Path) -> list[Remote]:
    """All remotes of the DVC repository at `root`, the default one first."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo(str(root)) as repository:
            config = repository.config
            # The user's machine-wide remotes are not this repository's.
            own = config.read("repo").get("remote", {}) | config.read("local").get("remote", {})
            names = sorted(own, key=lambda name: name != config["core"].get("remote"))
            return [
                Remote(each["url"], repository.cloud.get_remote_odb(name), each.get("endpointurl"))
                for name, each in zip(names, map(config["remote"].get, names), strict=True)
            ]
    except DvcException as error:
        raise InputError(f"The remotes of {root} cannot be set up.", str(error)) from None


def make_default(root: Path, url: str, endpoint_url: str | None) -> str:
    """Return its address. Earlier remotes stay in the configuration, for a purge to reach."""
    from dvc.config import Config, ConfigError

    for address in filter(None, (url, endpoint_url)):
        if urlsplit(address).password or urlsplit(address).query:
            raise InputError("A remote's address is published, so it must hold no password.")
    if endpoint_url:
        hosts.approach("The remote's S3 server", endpoint_url)
    if not urlsplit(url).scheme:
        url = str(Path(url).expanduser().resolve())
    options = {"url": url} | ({"endpointurl": endpoint_url} if endpoint_url else {})
    name = f"storage-{md5(url.encode())[:6]}"
    try:
        with Config(str(root / ".dvc")).edit("repo") as config:
            config["remote"].setdefault(name, {}).update(options)
            config["core"]["remote"] = name
    except ConfigError as error:
        raise InputError(f"DVC does not accept the remote {url}.", str(error)) from None
    return url
