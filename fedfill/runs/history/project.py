"""The user's own DVC project around a run: what it would push, and the versions that it keeps."""

import json
import re
import subprocess
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from fedfill.base.errors import InputError
from fedfill.runs.history.objects import FOLDER_MARK, Listing
from fedfill.runs.history.remotes import Remote, remotes_of
from fedfill.settings.sharing import SharingSettings
from fedfill.storage.store import Store

LISTING_NAME = re.compile(rf"\b[0-9a-f]{{32}}{re.escape(FOLDER_MARK)}\b")


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def around(cls, folder: Store) -> Self | None:
        above = () if folder.s3 else Path(folder.url).parents
        return next((cls(root) for root in above if (root / ".dvc/config").exists()), None)

    @cached_property
    def remotes(self) -> list[Remote]:
        return remotes_of(self.root)

    def versions(self) -> Iterator[Listing]:
        """Every folder that the project has stored, if its cache or a remote still lists it."""
        command = ["git", "log", "--all", "--reflog", "-p", "--format=", "--", "*dvc.lock", "*.dvc"]
        log = subprocess.run(command, cwd=self.root, capture_output=True, check=False).stdout
        now = [path.read_bytes() for path in self.root.glob("dvc.lock")]
        names = set(LISTING_NAME.findall(b" ".join([log, *now]).decode(errors="replace")))
        if Path(self._cache.path).is_relative_to(self.root):  # else other projects' are there too
            names |= {name for name in self._cache.all() if name.endswith(FOLDER_MARK)}
        for content in filter(None, map(self.read, sorted(names))):
            yield {each["relpath"]: each["md5"] for each in json.loads(content) if "md5" in each}

    def read(self, name: str) -> bytes | None:
        if self._cache.exists(name):
            return Path(self._cache.oid_to_path(name)).read_bytes()
        return next(filter(None, (remote.download(name) for remote in self.remotes)), None)

    def erase(self, names: Collection[str]) -> None:
        """The cache goes last, as it tells a repeated purge what to look for."""
        for remote in self.remotes:
            remote.erase(names)
        for name in filter(self._cache.exists, names):
            self._cache.delete(name)

    @cached_property
    def _cache(self) -> Any:
        from dvc.repo import Repo

        with Repo(str(self.root)) as repository:
            return repository.cache.local


def require_unpushed(folder: Store, shared: SharingSettings) -> None:
    """Stop if `dvc push` would send this run folder, which holds captions, paths and names."""
    if (shared.captions and shared.names) or not (project := Project.around(folder)):
        return
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    run = Path(folder.url)
    try:
        with Repo(str(project.root)) as repository:
            pushed = [out for out in repository.index.outs if out.use_cache and out.can_push]
    except DvcException as error:
        raise InputError(f"DVC cannot read the project {project.root}.", str(error)) from None
    for out in pushed:
        if run.is_relative_to(place := Path(out.fs_path)) or place.is_relative_to(run / "pool"):
            line = f"- {out.def_path}: {{persist: true, push: false}}"
            in_stage = out.stage.path.endswith("dvc.yaml")
            advice = f"write that output as `{line}`" if in_stage else "add `push: false` to it"
            raise InputError(
                f"`dvc push` would send {out.def_path}, with its captions, paths and folder names."
                f" In {out.stage.path}, {advice}. If they may go, set sharing.captions and"
                " sharing.names to true."
            )
