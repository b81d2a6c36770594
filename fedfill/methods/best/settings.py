"""The settings of the rehearsals."""

from fedfill.settings.section import (
    Amount,
    Count,
    Positive,
    Section,
    Share,
)


class RehearsalSettings(Section):
    steps: Amount = 0
    """SGD steps that the server takes on the warm start's images in each round."""
    learning_rate: Positive = 0.002
    """Their rate in the first round."""
    final_share: Share = 0.0
    """Share of that rate, and of `client_weight`, that is left after `fade_rounds`."""
    fade_rounds: Count = 50
    """Rounds over which both fall, in a straight line."""
    client_images: Amount = 0
    """Synthetic images that go out with each round's model, for clients to mix in. None is kept."""
    client_weight: Positive = 1.0
    """Weight of their loss beside that of the real images, in the first round."""
