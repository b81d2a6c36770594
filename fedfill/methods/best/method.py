"""The rounds of `best`: what it adds to a solved head, or to a round of averaging."""

import math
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
from fedfill.methods.best import (
    filling,
    privately,
    rehearsal,
    solving_anew,
    training_on,
    weighing,
    zero_shot,
)
from fedfill.methods.best.presentation import PRESENTATION
from fedfill.methods.best.rehearsal import JUDGE
from fedfill.methods.best.settings import RehearsalSettings
from fedfill.methods.fedavg import descends
from fedfill.methods.fedavg.messages import Broadcast, GlobalState
from fedfill.methods.fedavg.method import FedAvg
from fedfill.methods.frozen import solves
from fedfill.methods.frozen.messages import Pooled
from fedfill.methods.frozen.noised_sums import SUM_WITH_NOISE
from fedfill.methods.frozen.records import latest
from fedfill.methods.frozen.steps import Evidence
from fedfill.methods.gpt_fl import steps as gpt_fl
from fedfill.methods.gpt_fl.method import GptFl
from fedfill.methods.gpt_fl.settings import WarmStartSettings
from fedfill.modalities.run_data import RunData
from fedfill.runs.privacy.allotment import SCORING_ROUNDS, Allotment
from fedfill.settings.federation import StoppingSettings

WIDEST = 2048  # features, as noise is drawn for each pair of them
CHOICE = 0.05  # of a privacy budget


class Best(GptFl):
    presentation = PRESENTATION

    def round(self, r: Round, state: Handle[GlobalState]) -> Handle[GlobalState]:
        if self._solves_privately(r.run) and self.needs_everyone(r.run, r.number):
            return privately.first_round(r, state)
        proposed, trained = super().round(r, state), not self.needs_everyone(r.run, r.number)
        if trained and self._solves_anew:
            return solving_anew.serve(r, state, proposed)
        if self._solves_anew and (r.number > 1 or self.settings.model.start_from):
            return r.step(solving_anew.keep_the_backbone, state, proposed)
        return proposed

    def allotment(self, run: Loaded) -> Allotment:
        if not self._solves_privately(run):
            return super().allotment(run)
        shares = Allotment(choice=CHOICE * self.settings.generates, rounds=SCORING_ROUNDS)
        return shares.solving(self._trains_on_privately)

    def _solves_privately(self, run: Loaded) -> bool:
        settings = self.settings
        if not settings.privacy.weights_epsilon or solves(settings):
            return bool(settings.privacy.weights_epsilon)
        is_plain = not self.needs_single_updates() and settings.method == "best"
        is_whole = settings.model.trains == "all" and settings.training.own_layers == "none"
        return is_plain and is_whole and (run.classifier.head_width or math.inf) <= WIDEST

    @property
    def _trains_on_privately(self) -> bool:
        """Only where that is asked for, as the sums make better use of the budget."""
        others = {*self.settings.method.split("+")} - {"best", "frozen"}
        return descends(self.settings) and bool(self.settings.privacy.planned_rounds or others)

    # On a backbone, where `Frozen` is among the bases too, and calls the first three.

    def fill(self, r: Round, pooled: Handle[Pooled | None]) -> Handle[Pooled | None]:
        return filling.fill(r, pooled) if self.settings.generates else pooled

    def fills(self, run: Loaded) -> bool:
        return bool(self.images(run))

    def weigh(self, r: Round, evidence: Handle[Evidence | None]) -> Handle[Evidence | None]:
        return r.step(weighing.weigh, evidence)

    def needs_everyone(self, run: Run, number: int) -> bool:
        """Each scheduled run solves anew, on the data of its day."""
        solving = solves(self.settings) or self._solves_privately(run)
        anew = solving and number == run.start.first_round
        return anew or super().needs_everyone(run, number)

    def images(self, run: Loaded) -> int:
        held = [each.train for each in run.data.holdings().values()]
        if not solves(self.settings) or not held or self.settings.privacy.weights_epsilon:
            return super().images(run)
        return sum(filling.wanted(self.settings, np.sum(held, axis=0).tolist()))

    def stopping(self, run: Run) -> StoppingSettings:
        if self._solves_privately(run):
            return training_on.under_noise(self.settings, self._trains_on_privately)
        return training_on.stopping(run) if self._trains_on else super().stopping(run)

    def spent(self, run: Run) -> bool:
        if self._solves_privately(run):
            done = run.folder.rounds_done()
            return done >= run.start.first_round and not self._trains_on_privately
        return bool(self._trains_on and training_on.why_not(run)) or super().spent(run)

    def export(self, r: Round, state: GlobalState) -> dict[str, Any]:
        exported, run = super().export(r, state), r.run
        if self._solves_privately(run):
            kept = {
                key: latest(run.folder, key) for key in ("synthetic", "refit", "noised_solution")
            }
            return exported | kept | {"zero_shot_recall": {}, "training_on": None}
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

    @property
    def _solves_anew(self) -> bool:
        changes_features = self._trains_on and self.settings.model.trains != "head"
        return changes_features and not self.settings.privacy.weights_epsilon

    # On any other network.

    def propose(self, r: Round, state: Handle[GlobalState]) -> Handle[GlobalState]:
        if self._rehearses and gpt_fl.lacks_classes(r):
            gpt_fl.fill_pool(r)  # or rehearsals would teach that a new class never occurs
            aggregated = FedAvg.propose(self, r, state)
        else:
            aggregated = super().propose(r, state)
        if not self._rehearses:
            return aggregated
        offered = r.step(rehearsal.rehearse, aggregated)
        scores = r.sum(JUDGE, validation.panel(r), offered)
        return r.step(rehearsal.choose, aggregated, offered, scores)

    def broadcast(self, r: Round, state: GlobalState) -> Broadcast:
        return rehearsal.with_sample(r, super().broadcast(r, state))

    def operations(self) -> list[AnyOp]:
        noised = [SUM_WITH_NOISE] if self.settings.privacy.weights_epsilon else []
        by_class = self._solves_anew and not self.settings.data.multi_label
        anew = [solving_anew.SUM_ANEW] if by_class else []
        return [*super().operations(), JUDGE, *noised, *anew]

    def forecast(self, run: Loaded) -> Forecast:
        forecast = super().forecast(run)
        size = sum(each.nbytes for each in run.classifier.weights().values())
        if self._solves_privately(run) and not self._trains_on_privately:
            return replace(forecast, trains=False)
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
        judged = not solves(self.settings) and not self.settings.privacy.weights_epsilon
        return bool(steps) and self.settings.generates and judged
