"""The settings of a fork. Its parent may be anyone's, and so decides nothing about this machine."""

from collections.abc import Callable

from fedfill.errors import InputError, bullets
from fedfill.settings.layers import fields, flatten
from fedfill.settings.schema import Settings

# Addresses, keys' names, code and consent.
NEVER_INHERITED = {
    "prompts.base_url", "prompts.api_key_env", "generator.base_url", "generator.api_key_env",
    "generator.queue", "generator.code", "model.code", "sites.exchange", "dask.address",
    "history.remote", "history.endpoint_url", "history.git", "sharing.captions", "sharing.names",
}  # fmt: skip
SOURCES = {"data.train", "data.test", "generator.gallery"}


def forked(parent: Settings, resolve: Callable[[Settings], Settings]) -> Settings:
    """`resolve` lays the user's own settings over those that it is given."""
    stored, defaults = flatten(parent.model_dump()), {key: f.default for key, f in fields()}
    foreign = NEVER_INHERITED | {key for key in SOURCES if "://" in (stored[key] or "")}
    withheld = {key: stored[key] for key in sorted(foreign) if stored[key] != defaults[key]}
    base = parent
    for key in withheld:
        section, name = key.split(".")
        cleared = getattr(base, section).model_copy(update={name: defaults[key]})
        base = base.model_copy(update={section: cleared})
    hints = {key: f"--set {key}={value}" for key, value in withheld.items()}
    try:
        settings = resolve(base)
    except InputError as error:
        raise InputError(str(error), _advice(list(hints.values())) if hints else "") from None
    # Without these, the fork would go on with another network, generator, test set or clients.
    needed = {"model.code", "data.test"}
    needed |= {"generator.code", "generator.gallery"} if settings.generates else set()
    needed |= {"sites.exchange"} if settings.data.train == parent.data.train else set()
    now = flatten(settings.model_dump())
    if missing := [hint for key, hint in hints.items() if key in needed and now[key] is None]:
        raise InputError(_advice(missing))
    return settings


def _advice(hints: list[str]) -> str:
    return (
        "A fork takes no address, key, code or consent from its parent. Name your own, or if you"
        f" trust the parent's:{bullets(hints)}"
    )
