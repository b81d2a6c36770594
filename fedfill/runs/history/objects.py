"""The DVC side of a history: files kept once by their content, and the pointer that lists them."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress

from pydantic import BaseModel, TypeAdapter, ValidationError

from fedfill.base.errors import InputError
from fedfill.settings import dump_yaml, parse_yaml
from fedfill.storage.store import PARTIAL, REPAIR, DamagedError, MissingError, Store

POINTER_FILE = "version.dvc"
FOLDER_MARK = ".dir"
CACHE = ".dvc/cache/files/md5"

# The files of a version: each one's path, and the MD5 of its content.
Listing = dict[str, str]


class _Output(BaseModel):
    path: str
    md5: str


class _Inside(BaseModel):
    relpath: str
    md5: str


def md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def intact(name: str, content: bytes) -> bool:
    return md5(content) == name.removesuffix(FOLDER_MARK)


class Objects:
    """A repository's DVC cache. Files go straight in, so there is no second copy to check out."""

    def __init__(self, history: Store) -> None:
        self._cache = history / CACHE

    def __contains__(self, name: str) -> bool:
        return self._cache.exists(_key(name))

    def key(self, name: str) -> str:
        """Within the history."""
        return f"{CACHE}/{_key(name)}"

    def names(self) -> set[str]:
        return {key.replace("/", "") for key in self._cache.files() if not key.endswith(PARTIAL)}

    def get(self, name: str) -> bytes | None:
        """None if it is missing or damaged."""
        with suppress(MissingError):
            content = self._cache.read(_key(name))
            return content if intact(name, content) else None
        return None

    def put(self, content: bytes, mark: str = "") -> str:
        name = md5(content) + mark
        if self.get(name) is None:
            self._cache.write(_key(name), content)
        return name

    def remove(self, name: str) -> None:
        self._cache.discard(_key(name))

    def pointer(self, listing: Listing) -> str:
        """The text of a .dvc file, with one output for each top-level file and folder."""
        outputs: Listing = {}
        folders: dict[str, list[dict[str, str]]] = {}
        for path, name in listing.items():
            top, _, rest = path.partition("/")
            if rest:
                folders.setdefault(top, []).append({"relpath": rest, "md5": name})
            else:
                outputs[top] = name
        for top, inside in folders.items():
            # As DVC writes it. Its own class for that takes longer than a tiny round.
            ordered = sorted(inside, key=lambda each: each["relpath"])
            outputs[top] = self.put(json.dumps(ordered, sort_keys=True).encode(), FOLDER_MARK)
        outs = [{"path": path, "md5": outputs[path], "hash": "md5"} for path in sorted(outputs)]
        return dump_yaml({"outs": outs})


def _key(name: str) -> str:
    return f"{name[:2]}/{name[2:]}"


def read_outputs(pointer: str) -> Listing:
    """The top level of a version. A folder's name ends in FOLDER_MARK."""
    try:
        outs = TypeAdapter(list[_Output]).validate_python(parse_yaml(pointer, POINTER_FILE)["outs"])
    except (KeyError, TypeError, ValidationError):
        raise DamagedError(f"The history's {POINTER_FILE} is damaged.", REPAIR) from None
    return {output.path: output.md5 for output in outs}


def read_listing(pointer: str, fetch: Callable[[str, str], bytes]) -> Listing:
    listing: Listing = {}
    for path, name in read_outputs(pointer).items():
        if name.endswith(FOLDER_MARK):
            inside = TypeAdapter(list[_Inside]).validate_json(fetch(name, path))
            listing |= {f"{path}/{each.relpath}": each.md5 for each in inside}
        else:
            listing[path] = name
    for path, name in listing.items():
        # A history may come from someone else, and its paths are about to be written to.
        if path.startswith((".", "/")) or "/." in path or not name.isalnum():
            raise InputError(f"The history lists a file that no run folder has: {path}")
    return listing
