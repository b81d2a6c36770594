"""GPT-FL's round: only the first differs."""

from dataclasses import replace
from typing import Any

from fedfill.base.errors import InputError
from fedfill.engine.client import AnyOp
from fedfill.engine.forecast import Demand, Forecast
from fedfill.engine.generation import supply
from fedfill.engine.generation.totals import totals
from fedfill.engine.graph import Handle
from fedfill.engine.round import Round
from fedfill.engine.run import Loaded
from fedfill.methods import gpt_fl
from fedfill.methods.fedavg.messages import GlobalState
from fedfill.methods.fedavg.method import FedAvg
from fedfill.methods.gpt_fl import steps
from fedfill.methods.gpt_fl.presentation import PRESENTATION
from fedfill.methods.gpt_fl.records import first_details
from fedfill.methods.gpt_fl.settings import WarmStartSettings
from fedfill.settings import Settings


class GptFl(FedAvg):
    presentation = PRESENTATION

    def propose(self, r: Round, state: Handle[GlobalState]) -> Handle[GlobalState]:
        if not steps.is_due(r):
            return super().propose(r, state)
        # It takes the place of any other generation in that round.
        return FedAvg.propose(self, r, steps.warm_up(r))

    def operations(self) -> list[AnyOp]:
        return [*super().operations(), steps.DESCRIBE, steps.PROBE]

    def export(self, r: Round, state: GlobalState) -> dict[str, Any]:
        verdict = first_details(r.run.folder).get("warm_start")
        return super().export(r, state) | totals(r.run) | {"warm_start": verdict}

    def require_continuation(self, earlier: Settings) -> None:
        super().require_continuation(earlier)
        if not earlier.section(WarmStartSettings).enabled:
            raise InputError(
                "A warm start comes before round 1, and the earlier run began without one. Start a"
                " new run for it."
            )

    def prepare(self, run: Loaded) -> dict[str, str]:
        return super().prepare(run) | (supply.prepare(run) if self.images(run) else {})

    def images(self, run: Loaded) -> int:
        """The most that it draws."""
        return self.settings.section(WarmStartSettings).images * self.settings.generates

    def forecast(self, run: Loaded) -> Forecast:
        own, others = self.settings.section(WarmStartSettings), super().forecast(run)
        if not (images := self.images(run)):
            return others
        prompts = own.prompts_per_class * gpt_fl.writes(self.settings)
        first = Demand(1, images, prompts, steps.MOST_CAPTIONS * own.captions)
        later = (replace(each, occasions=each.occasions - 1) for each in others.demands)
        trained = own.steps * own.batch_size * gpt_fl.descends(self.settings)
        return replace(others, demands=(first, *later), server_samples=trained)
