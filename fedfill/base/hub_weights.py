"""How large a model on the Hub is, and whether it is here, without downloading it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import (
    HfApi,
    constants,
    get_hf_file_metadata,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from fedfill.base.errors import InputError

PATIENCE = 5  # seconds for each answer
PIPELINE_INDEX = "model_index.json"
NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
PLAIN_WEIGHTS = re.compile(r"[^./]+\.safetensors")  # variants have a second dot, as in .fp16.


@dataclass(frozen=True)
class Stored:
    size: int | None  # of the weights; None where the Hub does not say
    on_disk: bool


def look_up(setting: str, repository: str, file: str | None = None) -> Stored:
    """Of one file, or else of all the weights that a library would load."""
    try:
        sizes = _sizes(repository, file)
    except Exception as error:  # the Hub's HTTP client shares no base class with its own errors
        if isinstance(error, RepositoryNotFoundError) and not isinstance(error, GatedRepoError):
            raise InputError(
                f"{setting}: {repository} is no folder, and the Hub has no such model. Check the"
                " name; a private model needs `hf auth login`."
            ) from None
        sizes = {}
    if sizes:
        return Stored(sum(sizes.values()), all(_cached(repository, name) for name in sizes))
    found = _cached_weights(repository, file)
    return Stored(sum(each.stat().st_size for each in found) or None, bool(found))


def _sizes(repository: str, file: str | None) -> dict[str, int]:
    stated: dict[str, int | None] = {}
    if not file:
        about = HfApi(constants.ENDPOINT).model_info(
            repository, files_metadata=True, timeout=PATIENCE
        )
        stated = {each.rfilename: each.size for each in about.siblings or ()}
    sizes = {}
    for name in [file] if file else _weights_among(stated):
        address = hf_hub_url(repository, name, endpoint=constants.ENDPOINT)
        # A mirror may list the files without their sizes.
        if not (size := stated.get(name) or get_hf_file_metadata(address, timeout=PATIENCE).size):
            return {}
        sizes[name] = size
    return sizes


def _weights_among(files: Iterable[str]) -> list[str]:
    """A pipeline keeps them in a folder for each part, and any other model at the top."""
    depth = int(PIPELINE_INDEX in (names := list(files)))
    placed = (name for name in names if name.count("/") == depth)
    return [name for name in placed if PLAIN_WEIGHTS.fullmatch(name.rpartition("/")[2])]


def _cached(repository: str, name: str) -> Path | None:
    found = try_to_load_from_cache(repository, name)
    return Path(found) if isinstance(found, str) else None


def _cached_weights(repository: str, file: str | None) -> list[Path]:
    if file:
        return list(filter(None, [_cached(repository, file)]))
    if not (index := _cached(repository, PIPELINE_INDEX) or _cached(repository, "config.json")):
        return []
    names = (each.relative_to(index.parent).as_posix() for each in index.parent.rglob("*"))
    return [index.parent / name for name in _weights_among(names)]
