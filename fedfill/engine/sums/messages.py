"""The five calls of a secure sum. A noised sum that is not secure has only the third."""

import hashlib
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor

from fedfill.engine.payload import Counted, Payload, Tensors
from fedfill.runs.records import Guarantee
from fedfill.secure.objections import Objection
from fedfill.secure.roster import MOST_PARTNERS, Offer, Roster, Signature
from fedfill.settings.section import Key, Share
from fedfill.storage.mailbox.protocol import NAME_PATTERN

OFFER, SHARE, CONFIRM, REVEAL = "offer_keys", "share_seeds", "confirm_arrivals", "reveal_shares"

Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2}){16,64}$")]
SiteName = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]


class Step(Payload):
    operation: str  # whose replies are added up


class Invitation(Step):
    request: Key  # its digest
    share: Share  # of the privacy budget


class Introduction(Step):
    roster: Roster


class TermWanted(Payload):
    """The operation's own request, in its two parts."""

    tensors: Tensors
    fields: dict[str, Any]
    share: Share
    sealed: dict[str, dict[str, Hex]] = {}  # by recipient, then sender


class Arrivals(Step):
    survivors: list[str]
    consents: list[Key] = []  # to repeated sums, which sites have published


class Confirmations(Step):
    signatures: dict[str, Signature]


class Response(Payload):
    objection: Objection | None = None
    exposed: Annotated[list[SiteName], Field(max_length=10 * MOST_PARTNERS)] = []
    privacy: Guarantee = {}


class Offered(Response, Counted):
    count: Annotated[int, Field(ge=0, le=10**9, strict=True)] = 0  # training samples, if any go in
    offer: Offer | None = None


class Shares(Response):
    shares: dict[str, Hex] = {}  # sealed for that site, or else revealed of it


class Term(Response):
    packed: dict[str, Tensor] = {}
    deviation: Annotated[float, Field(ge=0, le=1e9)] = 0  # of the noise in it


class Confirmed(Response):
    signature: Signature | None = None


def digest_of(request: Payload) -> str:
    return hashlib.sha256(request.to_message().to_bytes()).hexdigest()
