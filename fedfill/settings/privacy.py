"""The settings of privacy. Each ε is per patient, or else image, over all a client's rounds."""

from typing import Annotated, Literal

from pydantic import Field

from fedfill.settings.section import Amount, Count, Role, Section

Epsilon = Annotated[float, Field(ge=0.05, le=100)]
Delta = Annotated[float, Field(ge=1e-12, le=0.01)]
Style = Annotated[str, Field(min_length=1, max_length=200)]
StyleList = Annotated[tuple[Style, ...], Field(min_length=2, max_length=2000)]


class PrivacySettings(Section):
    captions_epsilon: Annotated[Epsilon | None, Role.PROMISE] = None
    """Send a noised choice among `styles` in place of captions, within this ε."""
    styles: Literal["photographs", "colours"] | StyleList = "photographs"
    """The public list: `photographs`, `colours` (ink on paper), or one made without the data."""
    weights_epsilon: Annotated[Epsilon | None, Role.PROMISE] = None
    """The one ε for weights from DP-SGD, noised sums and noised validation counts."""
    delta: Delta = 1e-5
    """Its highest δ. A client lowers it to a tenth of one over its number of images, or less."""
    colluders: Amount = 1
    """Sites that may tell the coordinator their noise, where a secure sum shares it."""
    clip_norm: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0  # so that float32 holds its noise
    """Norm to which one patient's gradient is clipped."""
    sample_rate: Annotated[float, Field(ge=0.001, le=1)] = 0.1
    """Chance that a patient is in a step's batch. An epoch has one over this many steps."""
    planned_rounds: Count | None = None
    """Rounds that a client's budget must last. Without it, as many as it can expect to train in."""

    @property
    def protects(self) -> bool:
        return bool(self.captions_epsilon or self.weights_epsilon)


class SecureSettings(Section):
    enabled: bool | Literal["auto"] = "auto"
    """Let the server see only sums of updates. `auto` does over real sites, if the method can."""
    dropouts: Amount | None = None
    """Most sites that may drop out of a sum. Without it, and at most, just under a third."""
