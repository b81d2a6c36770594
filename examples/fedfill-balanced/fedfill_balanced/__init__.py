"""Post-hoc logit adjustment (Menon et al., 2021), from the sum of the clients' class counts."""

from fedfill.settings import Settings
from fedfill.settings.declaration import Declaration, always
from fedfill.settings.section import Count, NonNegative, Section


class BalanceSettings(Section):
    strength: NonNegative = 1.0
    """Weight of the log class prior that is taken off the logits."""
    smoothing: Count = 1
    """Samples that each client adds to every class's count."""


def _check(settings: Settings) -> None:
    if settings.tuning.enabled:
        raise ValueError("tuning.enabled adjusts the logits already, and does not go with balanced")
    if settings.privacy.protects:
        raise ValueError("balanced sends exact class counts, which no ε covers")


METHOD = Declaration(
    name="balanced",
    code="fedfill_balanced.method:Balanced",
    builds_on="fedavg",
    sections={"balance": BalanceSettings},
    reads=always("balance"),
    check=_check,
)
