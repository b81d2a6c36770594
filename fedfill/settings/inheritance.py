"""The settings of a fork. Its parent may be anyone's, and so decides nothing about this machine."""

from collections.abc import Callable

from fedfill.base.errors import InputError, bullets
from fedfill.settings.schema import Settings
from fedfill.settings.section import Role
from fedfill.settings.whole import base_of, fields, keys_with, value_of


def forked(parent: Settings, resolve: Callable[[Settings], Settings]) -> Settings:
    """`resolve` lays the user's own settings over those that it is given."""
    stored = {key: value_of(parent, key) for key in fields()}
    remote = {key for key in keys_with(Role.SOURCE) if "://" in (stored[key] or "")}
    foreign = sorted(keys_with(Role.OWN) | remote)
    withheld = {key: stored[key] for key in foreign if stored[key] != fields()[key].default}
    base = parent.model_copy(update={"method": base_of(parent.method)})
    for key in withheld:
        section, name = key.split(".")
        cleared = getattr(base, section).model_copy(update={name: fields()[key].default})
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
    if missing := [hints[key] for key in hints if key in needed and not value_of(settings, key)]:
        raise InputError(_advice(missing))
    return settings


def _advice(hints: list[str]) -> str:
    return (
        "A fork takes no address, key, code or consent from its parent. Name your own, or if you"
        f" trust the parent's:{bullets(hints)}"
    )
