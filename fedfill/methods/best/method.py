"""The round of `best`: whichever it builds on, then a rehearsal that the clients judge."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fedfill.engine import validation
from fedfill.engine.client import AnyOp
from fedfill.engine.forecast import Forecast
from fedfill.engine.graph import Handle
from fedfill.engine.round import Round
from fedfill.engine.run import Loaded, Stacks
from fedfill.methods.best import rehearsal
from fedfill.methods.best.presentation import PRESENTATION
from fedfill.methods.best.rehearsal import JUDGE
from fedfill.methods.best.settings import RehearsalSettings
from fedfill.methods.fedavg.messages import Broadcast, GlobalState
from fedfill.methods.gpt_fl.method import GptFl
from fedfill.modalities.run_data import RunData


class Best(GptFl):
    presentation = PRESENTATION

    def propose(self, r: Round, state: Handle[GlobalState]) -> Handle[GlobalState]:
        aggregated = super().propose(r, state)
        if not self.settings.section(RehearsalSettings).steps:
            return aggregated
        offered = r.step(rehearsal.rehearse, aggregated)
        scores = r.sum(JUDGE, validation.panel(r), offered)
        return r.step(rehearsal.choose, aggregated, offered, scores)

    def broadcast(self, r: Round, state: GlobalState) -> Broadcast:
        return rehearsal.with_sample(r, super().broadcast(r, state))

    def operations(self) -> list[AnyOp]:
        return [*super().operations(), JUDGE]

    def forecast(self, run: Loaded) -> Forecast:
        forecast = super().forecast(run)
        if not self.settings.section(RehearsalSettings).steps:
            return forecast
        more = 2 * sum(each.nbytes for each in run.classifier.weights().values()) / 1e6
        remark = f"Each client that judges the rehearsals gets {more:,.1f} MB more a round."
        return replace(forecast, remarks=(*forecast.remarks, remark))

    def stacks(self, data: RunData[Any], cohort: Sequence[str]) -> Stacks:
        mixes_in = self.settings.section(RehearsalSettings).client_images
        return [] if mixes_in else super().stacks(data, cohort)
