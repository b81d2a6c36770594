"""Who offers to take part in a sum, on which terms, and whether a set of sites meets those."""

import hashlib
import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from fedfill.secure.primitives import is_signed
from fedfill.settings.section import Key

MOST_PARTNERS = 100  # the work on shares grows with the cube of their number

Signature = Annotated[str, Field(pattern=r"^[0-9a-f]{128}$")]
Count = Annotated[int, Field(ge=0, le=10**9)]


class Terms(BaseModel):
    """A site's. Its partners hold to them too, as they can open a sum without it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    question: Key  # a digest of what is added up
    behind: tuple[Count, ...]  # its samples, for each part of its term
    least_count: Count = 1  # behind a part that has any of its samples, in all
    least_partners: Count = 1
    repeatable: bool = True  # whether the difference between two sums may show its term
    lock: Key | None = None  # by which it can agree to that later; see `repeats`
    discreet: bool = False  # if others tell their own terms, it hides only among those that do not
    noise: Annotated[float, Field(ge=0, le=1e6)] = 0  # the deviation that the total must have
    colluders: Count = 0  # partners whose noise the coordinator may know


class Offer(Terms):
    identity: Key
    cipher_key: Key  # for the shares that it is sent
    mask_key: Key
    signature: Signature = "0" * 128

    def statement(self, name: str) -> str:
        return f"fedfill offer {name} {self.model_dump_json(exclude={'signature'})}"

    def is_from(self, name: str) -> bool:
        return is_signed(self.identity, self.statement(name), self.signature)


class Roster(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    offers: Annotated[dict[str, Offer], Field(min_length=2, max_length=MOST_PARTNERS)]
    threshold: int  # of sites that must stay to the end

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if not threshold_of(len(self.offers)) <= self.threshold <= len(self.offers):
            raise ValueError("the threshold must be over two thirds of the sites")
        if len({(each.question, len(each.behind)) for each in self.offers.values()}) > 1:
            raise ValueError("the sites were asked different things")
        return self

    @cached_property
    def names(self) -> list[str]:
        return sorted(self.offers)

    @cached_property
    def digest(self) -> str:
        signatures = [self.offers[name].signature for name in self.names]
        return hashlib.sha256(repr((signatures, self.threshold)).encode()).hexdigest()

    @cached_property
    def counted(self) -> dict[str, NDArray[np.int64]]:
        """By site and part, the samples that go in: none where the total would rest on too few."""
        behind, least = (
            np.array([getattr(self.offers[name], key) for name in self.names])
            for key in ("behind", "least_count")
        )
        while (too_few := (behind > 0) & (behind.sum(0) < least[:, None])).any():
            behind = np.where(too_few, 0, behind)
        return dict(zip(self.names, behind, strict=True))

    @property
    def noise_each(self) -> float:
        """Enough, even if only the threshold arrives and the colluders take theirs out again."""
        colluders = max(each.colluders for each in self.offers.values())
        noise = max(each.noise for each in self.offers.values())
        return noise / math.sqrt(max(1, self.threshold - colluders))

    def let_down(self, survivors: Collection[str]) -> list[str]:
        """Those of them whose terms a sum of only these would break."""
        offers = {name: self.offers[name] for name in survivors}
        total = np.sum([self.counted[name] for name in offers], axis=0)
        thin = [n for n, own in offers.items() if self.counted[n][total < own.least_count].any()]
        return sorted({*lonely(offers), *thin})


def threshold_of(sites: int, dropouts: int | None = None) -> int:
    """At least the paper's, against a coordinator that lies and has sites on its side."""
    return max(2 * sites // 3 + 1, 0 if dropouts is None else sites - dropouts)


def lonely(offers: Mapping[str, Terms]) -> list[str]:
    """Those that have too few partners."""
    discreet = sum(each.discreet for each in offers.values())
    return [
        name
        for name, own in offers.items()
        if (discreet if own.discreet else len(offers)) <= own.least_partners
    ]
