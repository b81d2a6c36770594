"""Flick's round."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fedfill.base.model_files import deferrable
from fedfill.engine.client import AnyOp
from fedfill.engine.forecast import Demand, Forecast
from fedfill.engine.generation import captions, supply
from fedfill.engine.generation.totals import totals
from fedfill.engine.graph import Handle
from fedfill.engine.payload import Empty
from fedfill.engine.round import Round
from fedfill.engine.run import Loaded, Stacks
from fedfill.methods.fedavg import contribution
from fedfill.methods.fedavg.messages import Broadcast, GlobalState
from fedfill.methods.fedavg.method import FedAvg
from fedfill.methods.fedavg.steps import aggregate
from fedfill.methods.flick import gaps, steps
from fedfill.methods.flick.client import COMPENSATE, SUMMARISE, TRAIN
from fedfill.methods.flick.presentation import PRESENTATION
from fedfill.methods.flick.settings import FlickSettings
from fedfill.modalities.run_data import RunData


class Flick(FedAvg):
    presentation = PRESENTATION

    def propose(self, r: Round, state: Handle[GlobalState]) -> Handle[GlobalState]:
        own = self.settings.section(FlickSettings)
        captioned = captions.not_purged(
            r, r.cohort if own.captions and r.settings.wants_captions else ()
        )
        request = r.step(self.broadcast, state)
        if r.run.secure:
            total = r.total(gaps.TRAIN, r.cohort, request, self.allotment(r.run).training)
            aggregated = r.step(contribution.aggregate, state, total)
            told = r.ask_each(gaps.GAPS, r.cohort, gaps.to_those_in_it, aggregated)
            summaries = r.ask(SUMMARISE, captioned, r.given(Empty()), after=told)
            decision = r.step(gaps.decide, told)
        else:
            updates = r.ask(TRAIN, r.cohort, request)
            summaries = r.ask(SUMMARISE, captioned, r.given(Empty()), after=updates)
            aggregated, decision = r.step(aggregate, state, updates), r.step(steps.decide, updates)
        script = r.step(steps.prompt, decision, summaries)
        images = r.step(steps.generate, decision, script, r.step(steps.retrieve, decision, script))
        r.ask_each(COMPENSATE, r.cohort, steps.delivery, images)
        pool = r.step(steps.update_pool, images)
        # Without fine-tuning, evaluation need not wait for the pictures.
        return r.step(steps.fine_tune, aggregated, pool) if own.fine_tune else aggregated

    def broadcast(self, r: Round, state: GlobalState) -> Broadcast:
        request = super().broadcast(r, state)
        return gaps.with_pool(r, request) if r.run.secure else request

    def operations(self) -> list[AnyOp]:
        return [*super().operations(), TRAIN, gaps.TRAIN, gaps.GAPS, SUMMARISE, COMPENSATE]

    def export(self, r: Round, state: GlobalState) -> dict[str, Any]:
        return super().export(r, state) | totals(r.run)

    def prepare(self, run: Loaded) -> dict[str, str]:
        digests = super().prepare(run) | supply.prepare(run)
        if self.settings.section(FlickSettings).retrieve:
            with deferrable():
                _ = run.backends.embedder
        return digests

    def forecast(self, run: Loaded) -> Forecast:
        own, classes = self.settings.section(FlickSettings), len(run.data.classes)
        held = sorted(sum(map(bool, each.train)) for each in run.data.holdings().values())
        cohort = self.settings.clients.per_round
        demand = Demand(
            occasions=self.settings.rounds,
            images=classes * own.images_per_class,
            prompts_per_class=own.images_per_class * own.commonsense,
            captions=sum(held[-cohort:]) or classes * cohort,
        )
        return replace(super().forecast(run), demands=(demand,))

    def stacks(self, data: RunData[Any], cohort: Sequence[str]) -> Stacks:
        return []  # each client comes to have images of its own
