"""The settings that come from a stored run. It may be anyone's, and decides nothing local."""

from collections.abc import Callable, Mapping, Sequence

from fedfill.base.errors import InputError, bullets
from fedfill.settings import layers
from fedfill.settings.schema import Settings
from fedfill.settings.section import Role
from fedfill.settings.whole import base_of, fields, keys_with, value_of

A_FORK = (
    "A fork takes no address, key, code or consent from its parent. Name your own, or if you"
    " trust the parent's:"
)
A_RUN = (
    "A stored run supplies no address, key, code or consent. Name your own with --params, or if"
    " you trust the run's:"
)


def on_this_machine(stored: Settings, own: Settings | None, assignments: Sequence[str]) -> Settings:
    """A stored run's, with the addresses, keys and consent of the user's `own`."""

    def completed(base: Settings) -> Settings:
        lacking = {
            key for key in keys_with(Role.SOURCE) if value_of(base, key) != value_of(stored, key)
        }
        taken = {key: value_of(own, key) for key in keys_with(Role.OWN) | lacking} if own else {}
        return layers.resolve((), None, assignments, _with(base, taken))

    return forked(stored, completed, A_RUN)


def forked(
    parent: Settings, resolve: Callable[[Settings], Settings], refusal: str = A_FORK
) -> Settings:
    """`resolve` lays the user's own settings over those that it is given."""
    stored = {key: value_of(parent, key) for key in fields()}
    remote = {key for key in keys_with(Role.SOURCE) if "://" in (stored[key] or "")}
    foreign = sorted(keys_with(Role.OWN) | remote)
    withheld = {key: stored[key] for key in foreign if stored[key] != fields()[key].default}
    base = parent.model_copy(update={"method": base_of(parent.method)})
    base = _with(base, {key: fields()[key].default for key in withheld})
    hints = {key: f"--set {key}={value}" for key, value in withheld.items()}
    try:
        settings = resolve(base)
    except InputError as error:
        raise InputError(
            str(error), refusal + bullets([*hints.values()]) if hints else ""
        ) from None
    # Without these, the fork would go on with another network, generator, test set or clients.
    needed = {"model.code", "data.test"}
    needed |= {"generator.code", "generator.gallery"} if settings.generates else set()
    needed |= {"sites.exchange"} if settings.data.train == parent.data.train else set()
    if missing := [hints[key] for key in hints if key in needed and not value_of(settings, key)]:
        raise InputError(refusal + bullets(missing))
    return settings


def _with(settings: Settings, values: Mapping[str, object]) -> Settings:
    """Unchecked, as further layers may be needed to make them valid."""
    for key, value in values.items():
        section, name = key.split(".")
        changed = getattr(settings, section).model_copy(update={name: value})
        settings = settings.model_copy(update={section: changed})
    return settings
