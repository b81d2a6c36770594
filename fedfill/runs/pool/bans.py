"""bans/ and purges/: what people have thrown out of a run."""

import hashlib
from datetime import UTC, datetime
from functools import partial
from typing import Literal

from pydantic import BaseModel, Field

from fedfill.runs.run_folder import BANS_FOLDER, PURGES_FOLDER, RunFolder


class Removal(BaseModel):
    format: Literal[1] = 1
    made: datetime = Field(default_factory=partial(datetime.now, UTC))
    after_round: int
    reason: str = ""
    images: list[str] = []


class Ban(Removal):
    prompt: str | None = None
    prompt_digest: str | None = None  # keeps the ban working if a purge erases the text


class Purge(Removal):
    client: str
    first_round: int | None  # in which something derived from its captions was used
    erased_files: list[str] = []  # MD5s, by which DVC's caches and remotes know them


def prompt_digest(prompt: str) -> str:
    return hashlib.sha256(" ".join(prompt.casefold().split()).encode()).hexdigest()[:24]


def read_bans(folder: RunFolder) -> dict[str, Ban]:
    """By file name, oldest first."""
    return (folder / BANS_FOLDER).load_all(Ban)


def read_purges(folder: RunFolder) -> list[Purge]:
    return list((folder / PURGES_FOLDER).load_all(Purge).values())


def erased_images(folder: RunFolder) -> set[str]:
    return {each for purge in read_purges(folder) for each in purge.images}


def erased_files(folder: RunFolder) -> set[str]:
    return {name for purge in read_purges(folder) for name in purge.erased_files}
