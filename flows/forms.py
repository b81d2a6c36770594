"""What an operator may choose in the Prefect UI: numbers and names, never a path or an address."""

import re
from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from fedfill.base.errors import InputError
from fedfill.engine.transports.sites import mailboxes
from fedfill.settings import Settings, validate
from fedfill.settings.federation import Metric
from fedfill.settings.files import flatten, merge, nested

SETTING_OF = {
    "rounds": "rounds",
    "sites_per_round": "clients.per_round",
    "quorum": "clients.quorum",
    "patience": "stopping.patience",
    "metric": "promotion.metric",
    "floor": "promotion.floor",
    "max_images": "budget.max_images",
    "max_tokens": "budget.max_tokens",
    "max_money": "budget.max_money",
    "max_seconds": "budget.max_seconds",
}


class Choices(BaseModel):
    """They hold for this run. All else comes from the coordinator's own settings."""

    model_config = ConfigDict(extra="forbid", title="This run", use_attribute_docstrings=True)

    rounds: int = Field(ge=1, title="Rounds")
    """To add to the standing model."""
    sites_per_round: int = Field(ge=1, title="Sites per round")
    """How many train in each round."""
    metric: Metric = Field(title="Promotion metric")
    """By which the new model must be no worse than the standing one."""
    floor: float = Field(ge=0, le=1, title="Floor")
    """Lowest accuracy, from 0 to 1, that a promoted model may have at any site."""
    quorum: int | None = Field(None, ge=1, title="Quorum")
    """Fewest sites to change the model, and to score it. Without it, a majority."""
    patience: int | None = Field(None, ge=1, title="Early stopping")
    """Stop after this many rounds without a gain on validation data."""
    max_images: int | None = Field(None, ge=0, title="Image budget")
    """Most images to draw. When any budget is spent, generation stops and training goes on."""
    max_tokens: int | None = Field(None, ge=0, title="Token budget")
    """Most tokens for the language model to read and write."""
    max_money: float | None = Field(None, ge=0, title="Money budget")
    """Most to spend, at the prices in the settings."""
    max_seconds: float | None = Field(None, ge=0, title="Time budget")
    """Seconds of rounds after which no further round generates."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        values = flatten(settings.model_dump())
        return cls(**{name: values[key] for name, key in SETTING_OF.items()})

    def applied_to(self, settings: Settings) -> Settings:
        """A field that was left out keeps its setting; one set to null lifts it."""
        values = settings.model_dump()
        for name, value in self.model_dump(exclude_unset=True).items():
            values = merge(values, nested(SETTING_OF[name], value))
        chosen = validate(values)
        if (quorum := chosen.clients.quorum) != settings.clients.quorum and chosen.sites.exchange:
            sites = len(mailboxes(chosen.sites.exchange, chosen.sites).discover())
            if quorum and quorum > sites:  # it would wait for an hour
                raise InputError(
                    f"clients.quorum is {quorum}, but {sites} sites have ever started."
                )
        return chosen


def in_the_forms_words(text: str) -> str:
    for name, key in SETTING_OF.items():
        if "." in key:  # a bare `rounds` is plain English
            text = re.sub(
                rf"`?\b{re.escape(key)}\b`?", f'"{Choices.model_fields[name].title}"', text
            )
    return text
