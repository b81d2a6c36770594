"""The round that solves the head. Any that follow are those of the method that it builds on."""

from dataclasses import replace
from typing import Any

from fedfill.base.errors import InputError
from fedfill.engine.client import AnyOp
from fedfill.engine.forecast import Forecast
from fedfill.engine.graph import Handle
from fedfill.engine.payload import Empty
from fedfill.engine.round import Round
from fedfill.engine.run import Loaded, Run
from fedfill.engine.transports.sites import REPLY_MARGIN_BYTES
from fedfill.methods.fedavg import descends
from fedfill.methods.fedavg.messages import GlobalState
from fedfill.methods.fedavg.method import FedAvg
from fedfill.methods.frozen import alone, steps
from fedfill.methods.frozen.client import CROSS_VALIDATE, SUM
from fedfill.methods.frozen.messages import Pooled
from fedfill.methods.frozen.presentation import PRESENTATION
from fedfill.methods.frozen.records import latest
from fedfill.methods.frozen.steps import Evidence


class Frozen(FedAvg):
    presentation = PRESENTATION

    def round(self, r: Round, state: Handle[GlobalState]) -> Handle[GlobalState]:
        if not self.needs_everyone(r.run, r.number):
            return super().round(r, state)
        pooled = self.fill(r, r.step(steps.pool, r.ask(SUM, r.cohort, r.given(Empty()))))
        trials = r.ask_each(CROSS_VALIDATE, r.cohort, steps.to_those_in_it, pooled)
        return r.step(steps.solve, state, self.weigh(r, r.step(steps.tally, pooled, trials)))

    def fill(self, r: Round, pooled: Handle[Pooled | None]) -> Handle[Pooled | None]:
        """Where a method adds the sums of synthetic samples."""
        return pooled

    def weigh(self, r: Round, evidence: Handle[Evidence | None]) -> Handle[Evidence | None]:
        """Where it decides whether they count."""
        return evidence

    def needs_everyone(self, run: Run, number: int) -> bool:
        return number == 1 or not descends(self.settings)

    def spent(self, run: Run) -> bool:
        solved = run.folder.rounds_done() >= run.start.first_round
        return (solved and not descends(self.settings)) or super().spent(run)

    def operations(self) -> list[AnyOp]:
        return [*super().operations(), SUM, CROSS_VALIDATE]

    def export(self, r: Round, state: GlobalState) -> dict[str, Any]:
        exported, solution = super().export(r, state), latest(r.run.folder, "solution")
        contests = alone.contests(r.run, r.run.classifier.with_weights(state.served))
        tested = {name: each.model_dump() for name, each in contests.items()}
        return exported | {"solution": solution, "sites_alone": tested}

    def prepare(self, run: Loaded) -> dict[str, str]:
        if (
            self.settings.sites.exchange
            and (size := _bytes_of_sums(run)) > 0.95 * REPLY_MARGIN_BYTES
        ):
            raise InputError(
                f"A site's sums would take {size / 1e6:.0f} MB, and a reply may have"
                f" {REPLY_MARGIN_BYTES / 1e6:.0f}. Choose a backbone with fewer features."
            )
        return super().prepare(run)

    def forecast(self, run: Loaded) -> Forecast:
        """Sums go up, and come down pooled in double precision, with any synthetic ones."""
        later = super().forecast(run)
        once = _bytes_of_sums(run) * (
            1 + (1 if len(run.data.clients) == 1 else 2) + self.fills(run)
        )
        return replace(later, bytes_once=once, trains=descends(self.settings))

    def fills(self, run: Loaded) -> bool:
        """Whether `fill` would add any."""
        return False


def _bytes_of_sums(run: Loaded) -> int:
    classes, width = run.classifier.linear_head()["weight"].shape
    return 4 * width * (classes + (width + 1) // 2)
