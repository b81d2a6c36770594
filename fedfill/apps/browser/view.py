"""What a page shows. It lives in the address, so a reload or a link gives the same."""

from collections.abc import Mapping
from typing import Self
from urllib.parse import urlencode

from pydantic import BaseModel, PositiveInt, ValidationError

GRID, MAP = "Grid", "Map"


class View(BaseModel):
    tab: str = GRID
    round: PositiveInt | None = None  # the latest, as long as nobody chooses
    other_round: PositiveInt | None = None
    text: str = ""
    by_picture: bool = False
    label: str | None = None
    client: str | None = None
    flag: str | None = None
    ban: str | None = None
    everything: bool = False
    page: PositiveInt = 1
    other_page: PositiveInt = 1

    @classmethod
    def at(cls, query: Mapping[str, str]) -> tuple[Self, list[str]]:
        """With the names of the parts that could not be read."""
        try:
            return cls.model_validate(query), []
        except ValidationError as error:
            faulty = [str(problem["loc"][0]) for problem in error.errors()]
            return cls.model_validate({k: query[k] for k in query if k not in faulty}), faulty

    def address(self) -> str:
        return f"/?{urlencode(self.model_dump(exclude_defaults=True))}".removesuffix("?")
