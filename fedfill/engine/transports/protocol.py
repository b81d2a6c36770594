"""What a site is told of a run, and what it says on joining.

That is numbers and names. It has no path, address or import that the site would follow.
"""

import re
from functools import reduce
from operator import getitem
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from fedfill.base.hosts import host_of, is_loopback
from fedfill.data.holdings import Holdings
from fedfill.engine.client import Reveals
from fedfill.engine.method import method_of
from fedfill.engine.payload import Payload
from fedfill.engine.run import Loaded
from fedfill.runs.privacy.accounting import planned_rounds
from fedfill.secure.repeats import MOST_CONSENTS
from fedfill.settings.privacy import Epsilon
from fedfill.settings.schema import Settings
from fedfill.settings.section import Key, Role, Section
from fedfill.settings.whole import keys_with, may_read, stack

SITES_FOLDER = "sites"
SHARED_FOLDER = "shared"
WORKERS = "workers"  # as a policy names them, since nobody knows their hosts
SSH_ADDRESS = re.compile(r"(?:[^/@:]+@)?([^/:]+):(?!//)")  # Git's `user@host:path`

Silence = Literal["policy", "consent", "captioner", "epsilon"]
SILENCES: dict[Silence, str] = {
    "policy": "its policy allows none without captions.send",
    "consent": "it has not agreed to the outside service that would see them",
    "captioner": "it does not have the captioner that was asked for",
    "epsilon": "its weights are private, and privacy.captions_epsilon is not set",
}
Remark = Literal["own split", "no counts", "few held back", "no plug-in", "no sums"]
REMARKS: dict[Remark, str] = {
    "own split": "holds back its own split.validation, not data.validation_fraction",
    "no counts": "tells no score of its own, by its policy or as an ε applies",
    "few held back": "has fewer validation samples than its least_count, so they score no model",
    "no plug-in": "sends no plug-in, which needs markers.send in its policy, and no ε",
    "no sums": "sends no sums of its features, as they are neither secure nor within its ε, and its"
    " policy has no sums.send",
}


class RunConfig(Section):
    settings: dict[str, Any]  # by their dotted names: all that `told_to_sites` lists, and no other
    blueprint: dict[str, Any] | None  # None where the model is a text
    secure: bool  # whether what is summed leaves only in secure sums
    # Wishes, on which the site's policy decides.
    captioner: str | None
    scorer: str | None
    language_model: str | None
    attempts: Annotated[int, Field(ge=1, le=10)]  # of that model
    outside_services: list[str]  # who else would see captions, or text written from the site's data

    @classmethod
    def of(cls, run: Loaded) -> Self:
        settings, values = run.settings, run.settings.model_dump(mode="json")
        told: dict[str, Any] = {
            key: reduce(getitem, key.split("."), values) for key in told_to_sites(settings)
        }
        if "privacy.planned_rounds" in told:
            told["privacy.planned_rounds"] = planned_rounds(settings)
        return cls(
            settings=told,
            blueprint=run.network and run.network.blueprint.model_dump(mode="json"),
            secure=run.secure,
            captioner=settings.captioner.model if settings.wants_captions else None,
            scorer=settings.scorer.model if settings.wants_captions else None,
            language_model=settings.prompts.model if reveals(settings, Reveals.TEXT) else None,
            attempts=settings.prompts.attempts,
            outside_services=outside_services(settings),
        )


class Card(Section):
    """In a site's heartbeat, so that `check` can speak of it before any run."""

    samples: Annotated[int, Field(ge=0, le=10**9)]  # about as many as it trains on
    secure_sums: bool  # whether it demands them
    epsilon: Epsilon | None
    # To repeated sums. They stay in its mailbox when it has left.
    consents: Annotated[list[Key], Field(max_length=MOST_CONSENTS)] = []


class Enrolment(Payload):
    holdings: Holdings
    # Of real training images. It is public even under an ε, as DP-SGD treats it.
    count: Annotated[int, Field(ge=0, le=10**9, strict=True)]
    received: dict[Annotated[int, Field(ge=0, lt=10**6)], list[str]]  # image ids by round
    no_captions: Silence | None
    remarks: Annotated[list[Remark], Field(max_length=len(REMARKS))]


def told_to_sites(settings: Settings) -> list[str]:
    return [key for key in may_read(stack(settings)) if key not in keys_with(Role.LOCAL)]


def reveals(settings: Settings, what: Reveals) -> bool:
    return any(what in op.reveals for op in method_of(settings).operations())


def outside_services(settings: Settings) -> list[str]:
    """Everyone off the coordinator's machine who gets captions, or prompts made from them."""
    history, places = settings.history, [each.base_url for each in settings.services().values()]
    if settings.draws_on_cluster or (settings.generates and settings.generator.queue):
        places.append(WORKERS)
    if settings.sharing.captions or reveals(settings, Reveals.TEXT):
        places += [history.endpoint_url or history.remote, history.git]
    parties = {_party(place) for place in places if place}
    return sorted(party for party in parties if party and not is_loopback(party))


def _party(place: str) -> str:
    """Empty for a folder. On S3 it is the bucket."""
    if place == WORKERS:
        return place
    if ssh := SSH_ADDRESS.match(place):
        return ssh[1].lower()
    host = host_of(place)
    return f"s3://{host}" if place.startswith("s3://") else host
