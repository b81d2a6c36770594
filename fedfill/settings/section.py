"""What every section of the settings is made of."""

from enum import Flag, auto
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


class Role(Flag):
    """What is special about a setting, or a whole section. It stands in the annotation.

    Without any, a setting shapes the result of every method that reads it, and so may not change
    in a run, is watched by DVC, goes to sites and passes to forks.
    """

    MAY_CHANGE = auto()  # a run may go on with another value
    _UNWATCHED = auto()
    NO_EFFECT = MAY_CHANGE | _UNWATCHED  # on the result
    LOCAL = auto()  # it means nothing on another machine, and no site is told it
    _UNINHERITED = auto()
    OWN = LOCAL | _UNINHERITED  # an address, a key, code or consent: no fork takes it either
    SOURCE = auto()  # of data, which counts by its content
    PROMISE = auto()  # if it is set, a method that would not read it is refused
    IDENTITY = auto()  # it says which recipe runs


Count = Annotated[int, Field(ge=1, strict=True)]
Amount = Annotated[int, Field(ge=0, strict=True)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Text = Annotated[str, Field(min_length=1)]


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must start with http:// or https://")
    if parts.username or parts.password or parts.query:
        raise ValueError("must hold no password or query, as settings are stored; see api_key_env")
    return url


def _check_no_password(address: str) -> str:
    if urlsplit(address).password:
        raise ValueError("must hold no password, as settings are stored")
    return address


Url = Annotated[str, AfterValidator(_check_url)]
Key = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]  # or a digest
ImportPath = Annotated[str, Field(pattern=r"^\w+(\.\w+)*:\w+$")]
Address = Annotated[Text, AfterValidator(_check_no_password)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )
