"""bans/ and purges/: what people have thrown out of a run."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Literal, Self

from pydantic import BaseModel, Field

from fedfill.runs.run_folder import BANS_FOLDER, PURGES_FOLDER, RunFolder

LIFTS_FOLDER = "lifted"  # inside bans/, so that whatever keeps, checks or redacts a ban takes these
BAN_PREFIX = "ban-"

Drawn = Mapping[str, Collection[str]]  # by a prompt's digest, the ids of its images


class Act(BaseModel):
    format: Literal[1] = 1
    made: datetime = Field(default_factory=partial(datetime.now, UTC))
    after_round: int
    reason: str = ""


class Ban(Act):
    images: list[str] = []
    prompt: str | None = None
    prompt_digest: str | None = None  # keeps the ban working if a purge erases the text

    @property
    def id(self) -> str:
        return BAN_PREFIX + hashlib.sha256(self.made.isoformat().encode()).hexdigest()[:8]

    def reach(self, drawn: Drawn) -> set[str]:
        """With the images that the round in progress drew from its prompt."""
        return {*self.images, *drawn.get(self.prompt_digest or "", ())}


class Lift(Act):
    """The ban's own record stays as it is."""

    bans: list[str] = []  # the file names of those that end
    images: dict[str, list[str]] = {}  # of those that go on, the images that they cover no longer


class Purge(Act):
    images: list[str] = []
    client: str
    first_round: int | None  # in which something derived from its captions was used
    erased_files: list[str] = []  # MD5s, by which DVC's caches and remotes know them


@dataclass(frozen=True)
class Bans:
    """By their paths inside bans/, oldest first."""

    made: dict[str, Ban]
    lifts: dict[str, Lift]

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        lifts = (folder / BANS_FOLDER / LIFTS_FOLDER).load_all(Lift)  # first, so each has its ban
        return cls(read_bans(folder), {f"{LIFTS_FOLDER}/{n}": lift for n, lift in lifts.items()})

    def standing(self) -> dict[str, Ban]:
        ended = {name for lift in self.lifts.values() for name in lift.bans}
        return {name: ban for name, ban in self.made.items() if name not in ended}

    def prompts(self) -> list[str]:
        """The digests of those that may not be drawn from."""
        return digests_of(self.standing().values())

    def covered(self, drawn: Drawn) -> dict[str, set[str]]:
        """By standing ban, the images that it keeps out today."""
        covered = {name: ban.reach(drawn) for name, ban in self.standing().items()}
        for lift in self.lifts.values():
            for name in lift.images.keys() & covered.keys():
                covered[name].difference_update(lift.images[name])
        return covered


def digests_of(bans: Iterable[Ban]) -> list[str]:
    return [ban.prompt_digest for ban in bans if ban.prompt_digest]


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
