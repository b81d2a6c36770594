"""What a site is told of a run, and what it says on joining.

The terms are numbers and names. No path, address or import that the site would follow is in them.
"""

import os
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, Field

from fedfill.data.holdings import Holdings
from fedfill.federation.run import Workshop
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
THIS_MACHINE = {"localhost", "127.0.0.1", "::1"}
OPENAI = "https://api.openai.com"

Silence = Literal["policy", "consent", "captioner"]
SILENCES: dict[Silence, str] = {
    "policy": "its policy allows none",
    "consent": "it has not agreed to the outside service that would see them",
    "captioner": "it does not have the captioner that was asked for",
}


class Terms(Section):
    method: str
    seed: int
    threads: Count | None
    validation_fraction: Fraction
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
    outside_services: list[str]  # the hosts that would see captions, or prompts made from them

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


class NoFields(BaseModel):
    """A reply that only says that the work is done."""


def outside_services(settings: Settings) -> list[str]:
    fallback = os.environ.get("OPENAI_BASE_URL") or OPENAI  # as the client library has it
    hosts = {urlsplit(each.base_url or fallback).hostname for each in settings.services().values()}
    return sorted(str(host) for host in hosts - THIS_MACHINE)
