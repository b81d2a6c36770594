"""HPFL: one backbone, a head from each client, and for each batch the head that suits it."""

from fedfill.methods.hpfl.settings import HpflSettings
from fedfill.settings import Settings
from fedfill.settings.declaration import Declaration, always
from fedfill.settings.section import Role


def _check(settings: Settings) -> None:
    if settings.privacy.weights_epsilon:
        raise ValueError("HPFL's plug-ins and markers would undo privacy.weights_epsilon")


METHOD = Declaration(
    name="hpfl",
    code="fedfill.methods.hpfl.method:Hpfl",
    builds_on="fedavg",
    switch="hpfl.enabled",
    sections={"hpfl": HpflSettings},
    role=Role.MAY_CHANGE,  # plug-ins come after the rounds
    reads=always("hpfl"),
    check=_check,
)
