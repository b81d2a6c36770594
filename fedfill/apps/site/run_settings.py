"""A run's numbers, with this machine's own names."""

from collections.abc import Collection
from functools import reduce

from fedfill.apps.site.policy import KNOWN_CAPTIONERS, KNOWN_CLIPS, KNOWN_SOLVERS, Policy
from fedfill.base.errors import InputError
from fedfill.engine.transports.protocol import RunConfig, told_to_sites
from fedfill.settings import Settings, validate
from fedfill.settings.files import Layer, merge, nested
from fedfill.settings.generation import PromptSettings
from fedfill.settings.model import WHISPER
from fedfill.settings.section import Role
from fedfill.settings.whole import fields, keys_with
from fedfill.storage.mailbox.listener import RefusalError

UNKNOWN = "The run's settings are not ones that this fedfill and its installed methods know."


def settings_for(config: RunConfig, policy: Policy, source: str) -> Settings:
    """A setting that is missing takes no default, and none that is local comes from outside."""
    if config.settings.keys() - (fields().keys() - keys_with(Role.LOCAL)):
        raise RefusalError("call", UNKNOWN)
    told = (nested(key, value) for key, value in config.settings.items())
    try:
        asked = validate(reduce(merge, [*told, _own(config, policy, source)], {}))
    except InputError as error:
        raise RefusalError("call", f"{UNKNOWN} {error}") from None
    if config.settings.keys() != set(told_to_sites(asked)):
        raise RefusalError("call", UNKNOWN)
    return asked


def _own(config: RunConfig, policy: Policy, source: str) -> Layer:
    writer = policy.language_model
    names = {
        "data.train": source,
        # Any name that suits the data. The network comes from the blueprint.
        "model.name": WHISPER if config.settings.get("data.kind") == "audio" else None,
        "captioner.model": policy.captions.model or _known(config.captioner, KNOWN_CAPTIONERS),
        "scorer.model": policy.privacy.scorer or _known(config.scorer, KNOWN_CLIPS),
        "prompts.model": writer.model or _known(config.language_model, KNOWN_SOLVERS),
        "prompts.attempts": config.attempts,
    }
    endpoint = writer.model_dump(include=set(PromptSettings.model_fields) - {"model"})
    own: Layer = {"prompts": endpoint, "speed": policy.speed.model_dump()}
    if config.settings.get("data.multi_label"):  # such a run has none, and the default is one
        own["generator"] = {"model": None}
    return reduce(merge, (nested(k, v) for k, v in names.items() if v), own)


def _known(wish: str | None, models: Collection[str]) -> str | None:
    """Any other name could be a path. The operations that would need it are not answered."""
    return wish if wish in models else None
