"""The settings of who takes part, and of when a model is good enough."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedfill.settings.section import Address, Count, Fraction, Positive, Role, Section, Share, Text

Metric = Literal["accuracy", "balanced_accuracy", "mean_site_accuracy", "worst_site_accuracy"]


class ClientSettings(Section):
    count: Count = 20
    """Simulated clients. The `natural` partition and real sites ignore it."""
    per_round: Count = 4
    """Clients that train in each round."""
    quorum: Annotated[Count | None, Role.MAY_CHANGE] = None
    """Fewest usable updates in a round. Without it, a majority of real sites, or one simulated."""
    partition: Literal["iid", "dirichlet", "classes", "natural"] = "dirichlet"
    """How images are dealt to clients."""
    alpha: Positive = 0.1
    """Concentration of the `dirichlet` partition. Smaller is more skewed."""
    classes_each: Count = 2
    """Classes per client in the `classes` partition."""
    classes_kept: Count | None = None
    """In the `natural` partition, each client keeps only this many of its classes."""
    within_domains: bool = False
    """Give each client images of one domain only."""
    min_size: Annotated[int, Field(ge=0)] = 1
    """Fewest images that a client may get."""
    pooled: bool = False
    """Simulate one client with all the images, as the upper bound."""
    without: Annotated[tuple[Text, ...], Role.MAY_CHANGE] = ()
    """Sites to leave out. A run that has had one [forgets it](changes.md#a-site-leaves)."""

    @model_validator(mode="after")
    def _quorum_is_within_reach(self) -> Self:
        if (quorum := self.quorum or 1) > self.per_round:
            raise ValueError(
                f"clients.quorum is {quorum}, but clients.per_round is {self.per_round}"
            )
        if self.pooled and quorum > 1:
            raise ValueError("clients.pooled is for simulations with a clients.quorum of 1")
        return self

    def quorum_of(self, sites: int) -> int:
        """Among so many real sites. One alone is no majority, unless rounds are meant for one."""
        return self.quorum or max(sites // 2 + 1, min(2, self.per_round))


class SiteSettings(Section):
    exchange: Annotated[Address | None, Role.OWN] = None
    """The `s3://BUCKET/FOLDER` where real sites listen. Without it, clients are simulated."""
    deadline: Positive = 3600
    """Seconds that a site has for each step."""
    silence: Annotated[float, Field(ge=5)] = 60
    """Seconds without a heartbeat after which a site counts as down."""
    patience: Positive = 3600
    """Seconds to wait for a quorum of sites before the run stops."""


class StoppingSettings(Section):
    patience: Count | None = None
    """Stop after this many rounds without a gain on validation data, and export the best round."""
    min_gain: Fraction = 0.0
    """A rise in validation accuracy counts as a gain only above this."""


class PromotionSettings(Section):
    metric: Metric = "accuracy"
    """By which a scheduled run's model must be no worse than the standing one."""
    floor: Share = 0.0
    """Lowest validation accuracy that a promoted model may have at any site."""
