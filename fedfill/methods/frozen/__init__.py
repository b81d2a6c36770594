"""A head on a frozen backbone, solved in one round from clients' sums (Fed3R, Fanì et al., 2024).

`sums` and `discriminant` have the mathematics, and `client` and `steps` the round's two sides.
Under an ε, the three `noised_` modules take their place. `alone` and `partners` tell what each
client gains and adds.
"""

from fedfill.methods.frozen.settings import FrozenSettings
from fedfill.settings import Settings
from fedfill.settings.declaration import Declaration, always
from fedfill.settings.registry import PLAIN
from fedfill.settings.section import Section


def solves(settings: Settings) -> bool:
    """Whether round 1 solves the head."""
    return settings.section(FrozenSettings).enabled is True


def _settled(settings: Settings) -> dict[str, Section]:
    if (own := settings.section(FrozenSettings)).enabled != "auto":
        return {}
    enabled = settings.model.trains == "nothing" or not _obstacle(settings)
    return {"frozen": own.model_copy(update={"enabled": enabled})}


def _obstacle(settings: Settings) -> str | None:
    if settings.model.trains == "all":
        return "needs a frozen backbone, and model.trains is all"
    if settings.privacy.protects and not settings.privacy.weights_epsilon:
        return "sends sums, which only privacy.weights_epsilon covers"
    if settings.server.rule != "mean" or settings.server.clip:
        return "adds up every client's sums, which server.rule and server.clip cannot screen"
    if settings.training.own_layers == "all":
        return "pools the sums of clients that are to train alone"
    return None


def _check(settings: Settings) -> None:
    if obstacle := _obstacle(settings):
        raise ValueError(f"frozen.enabled {obstacle}")
    if settings.section(FrozenSettings).leave_out is True and settings.privacy.weights_epsilon:
        raise ValueError("frozen.leave_out would expose each client's sums, which an ε forbids")
    others = {*settings.method.split("+")} - {PLAIN, "frozen", "hpfl", "best"}
    if settings.model.trains == "nothing" and others:
        raise ValueError(f"{min(others)} would never run, as model.trains is nothing")


METHOD = Declaration(
    name="frozen",
    code="fedfill.methods.frozen.method:Frozen",
    builds_on="fedavg",
    switch="frozen.enabled",
    sections={"frozen": FrozenSettings},
    reads=always("frozen"),
    settles=_settled,
    check=_check,
    multi_label=True,
    compared_with=("best", "best-real"),
)
