"""What a site is told of a run, and what it says on joining.

The terms are numbers and names. No path, address or import that the site would follow is in them.
"""

import re
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from fedfill.data.holdings import Holdings
from fedfill.federation.run import Workshop
from fedfill.hosts import host_of, is_loopback
from fedfill.privacy.accounting import planned_rounds
from fedfill.settings.generation import CaptionerSettings
from fedfill.settings.hpfl import HpflSettings
from fedfill.settings.learning import TrainingSettings, TuningSettings, WarmStartSettings
from fedfill.settings.privacy import PrivacySettings
from fedfill.settings.prompt_learning import FedMgpSettings, FedTextGradSettings
from fedfill.settings.schema import Settings
from fedfill.settings.section import Count, Fraction, Section
from fedfill.training.blueprints import Blueprint

SITES_FOLDER = "sites"
SHARED_FOLDER = "shared"
JOIN = "join"
RESTOCK = "restock"
OWN_SECTIONS = ("fedmgp", "fedtextgrad")  # each is sent only in its method's runs
WORKERS = "workers"  # as a policy names them, since nobody knows their hosts
SSH_ADDRESS = re.compile(r"(?:[^/@:]+@)?([^/:]+):(?!//)")  # Git's `user@host:path`

Silence = Literal["policy", "consent", "captioner", "epsilon"]
SILENCES: dict[Silence, str] = {
    "policy": "its policy allows none without captions.send",
    "consent": "it has not agreed to the outside service that would see them",
    "captioner": "it does not have the captioner that was asked for",
    "epsilon": "its weights are private, and privacy.captions_epsilon is not set",
}
Remark = Literal["own split", "no counts", "few held back", "no plug-in"]
REMARKS: dict[Remark, str] = {
    "own split": "holds back its own split.validation, not data.validation_fraction",
    "no counts": "scores no model, unless its policy sets privacy.validation_counts to true",
    "few held back": "has fewer validation samples than its least_count, so they score no model",
    "no plug-in": "takes no part in HPFL, unless its policy sets markers.send",
}


class Terms(Section):
    method: str
    seed: int
    threads: Count | None
    validation_fraction: Fraction  # a site has its own, but for runs from before it did
    blueprint: Blueprint | None  # None where the model is a text
    training: TrainingSettings
    tuning: TuningSettings
    warm_start: WarmStartSettings
    hpfl: HpflSettings  # the site's policy may add noise, or refuse
    privacy: PrivacySettings  # the site's policy may make it stricter
    scorer: str | None  # a wish
    fedmgp: FedMgpSettings | None
    fedtextgrad: FedTextGradSettings | None
    solver: str | None  # a wish, like the captioner
    attempts: Annotated[int, Field(ge=1, le=10)]
    captioner: CaptionerSettings | None  # a wish; the site's policy decides
    outside_services: list[str]  # who else would see captions, or prompts made from them

    @classmethod
    def of(cls, run: Workshop) -> Self:
        settings = run.settings
        return cls(
            **settings.model_dump(
                include=cls.model_fields.keys() - {"captioner", "privacy", "scorer", *OWN_SECTIONS}
            ),
            **{n: getattr(settings, n) if n == settings.method else None for n in OWN_SECTIONS},
            solver=settings.prompts.model if settings.method == "fedtextgrad" else None,
            captioner=settings.captioner if settings.wants_captions else None,
            privacy=settings.privacy.model_copy(
                update={"planned_rounds": planned_rounds(settings)}
            ),
            scorer=settings.scorer.model if settings.wants_captions else None,
            attempts=settings.prompts.attempts,
            validation_fraction=settings.data.validation_fraction,
            blueprint=run.network.blueprint if run.network else None,
            outside_services=outside_services(settings),
        )


class Enrolment(BaseModel):
    holdings: Holdings
    # Of real training images. It is public even under an ε, as DP-SGD treats it.
    count: Annotated[int, Field(ge=0, le=10**9, strict=True)]
    received: dict[Annotated[int, Field(ge=0, lt=10**6)], list[str]]  # image ids by round
    no_captions: Silence | None
    remarks: Annotated[list[Remark], Field(max_length=len(REMARKS))] = []


class NoFields(BaseModel):
    """A reply that only says that the work is done."""


def outside_services(settings: Settings) -> list[str]:
    """Everyone off the coordinator's machine who gets captions, or prompts made from them."""
    history, places = settings.history, [each.base_url for each in settings.services().values()]
    if settings.draws_on_cluster or (settings.generates and settings.generator.queue):
        places.append(WORKERS)
    if settings.sharing.captions or settings.method == "fedtextgrad":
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
