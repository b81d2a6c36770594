"""The settings of where a run's metrics go as it trains."""

from typing import Self

from pydantic import model_validator

from fedfill.settings.section import Section, Text, Url

EXPERIMENT = "fedfill"


class TrackingSettings(Section):
    mlflow: Url | None = None
    """An MLflow server, which gets each round's metrics."""
    experiment: Text = EXPERIMENT
    """The experiment there."""

    @model_validator(mode="after")
    def _has_a_server(self) -> Self:
        if not self.mlflow and self.experiment != EXPERIMENT:
            raise ValueError("experiment needs mlflow, the address of a server")
        return self
