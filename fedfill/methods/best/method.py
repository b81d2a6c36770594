"""The rounds of `best`: what it adds to a solved head, or to a round of averaging."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedfill.engine import validation
from fedfill.engine.client import AnyOp
from fedfill.engine.forecast import Forecast
from fedfill.engine.graph import Handle
from fedfill.engine.round import Round
from fedfill.engine.run import Loaded, Run, Stacks
from fedfill.methods.best import filling, rehearsal, training_on, weighing, zero_shot
from fedfill.methods.best.presentation import PRESENTATION
from fedfill.methods.best.rehearsal import JUDGE
from fedfill.methods.best.settings import RehearsalSettings
from fedfill.methods.fedavg import descends
from fedfill.methods.fedavg.messages import Broadcast, GlobalState
from fedfill.methods.frozen import solves
from fedfill.methods.frozen.messages import Pooled
from fedfill.methods.frozen.records import latest
from fedfill.methods.frozen.steps import Evidence
from fedfill.methods.gpt_fl.method import GptFl
from fedfill.methods.gpt_fl.settings import WarmStartSettings
from fedfill.modalities.run_data import RunData
from fedfill.settings.federation import StoppingSettings


class Best(GptFl):
    presentation = PRESENTATION

    # On a backbone, where `Frozen` is among the bases too, and calls the first three.

    def fill(self, r: Round, pooled: Handle[Pooled | None]) -> Handle[Pooled | None]:
        return filling.fill(r, pooled) if self.settings.generates else pooled

    def fills(self, run: Loaded) -> bool:
        return bool(self.images(run))

    def weigh(self, r: Round, evidence: Handle[Evidence | None]) -> Handle[Evidence | None]:
        return r.step(weighing.weigh, evidence)

    def needs_everyone(self, run: Run, number: int) -> bool:
        """Each scheduled run solves anew, on the data of its day."""
        anew = solves(self.settings) and number == run.start.first_round
        return anew or super().needs_everyone(run, number)

    def images(self, run: Loaded) -> int:
        held = [each.train for each in run.data.holdings().values()]
        if not solves(self.settings) or not held:
            return super().images(run)
        return sum(filling.wanted(self.settings, np.sum(held, axis=0).tolist()))

    def stopping(self, run: Run) -> StoppingSettings:
        return training_on.stopping(run) if self._trains_on else super().stopping(run)

    def spent(self, run: Run) -> bool:
        return bool(self._trains_on and training_on.why_not(run)) or super().spent(run)

    def export(self, r: Round, state: GlobalState) -> dict[str, Any]:
        exported, run = super().export(r, state), r.run
        if not (solution := exported.get("solution")):
            return exported
        return exported | {
            "synthetic": latest(run.folder, "synthetic"),
            "zero_shot_recall": zero_shot.recall_of_absent(run, solution["by_class"]),
            "training_on": training_on.in_words(run) if self._trains_on else None,
        }

    @property
    def _trains_on(self) -> bool:
        return solves(self.settings) and descends(self.settings)

    # On any other network.

    def propose(self, r: Round, state: Handle[GlobalState]) -> Handle[GlobalState]:
        aggregated = super().propose(r, state)
        if not self._rehearses:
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
        size = sum(each.nbytes for each in run.classifier.weights().values())
        if self._trains_on:
            return training_on.forecast(run, replace(forecast, bytes_to_all=size))
        if not self._rehearses:
            return forecast
        remark = (
            f"Each client that judges the rehearsals gets {2 * size / 1e6:,.1f} MB more a round."
        )
        steps = self.settings.rounds * self.settings.section(RehearsalSettings).steps
        rehearsed = steps * self.settings.section(WarmStartSettings).batch_size
        trained = forecast.server_samples + rehearsed
        return replace(forecast, remarks=(*forecast.remarks, remark), server_samples=trained)

    def stacks(self, data: RunData[Any], cohort: Sequence[str]) -> Stacks:
        mixes_in = self.settings.section(RehearsalSettings).client_images
        return [] if mixes_in else super().stacks(data, cohort)

    @property
    def _rehearses(self) -> bool:
        steps = self.settings.section(RehearsalSettings).steps
        return bool(steps) and self.settings.generates and not solves(self.settings)
