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
from fedfill.methods.frozen import alone, noised_steps, partners, secure_steps, steps
from fedfill.methods.frozen.by_label import client as label_client
from fedfill.methods.frozen.by_label import steps as label_steps
from fedfill.methods.frozen.by_label.sums import Histograms
from fedfill.methods.frozen.client import CONTEST, CROSS_VALIDATE, CROSS_VALIDATE_IN_A_SUM, SUM
from fedfill.methods.frozen.messages import Pooled
from fedfill.methods.frozen.noised_sums import SUM_WITH_NOISE
from fedfill.methods.frozen.presentation import PRESENTATION
from fedfill.methods.frozen.records import latest
from fedfill.methods.frozen.steps import Evidence
from fedfill.runs.privacy.allotment import Allotment


class Frozen(FedAvg):
    presentation = PRESENTATION

    def round(self, r: Round, state: Handle[GlobalState]) -> Handle[GlobalState]:
        if not self.needs_everyone(r.run, r.number):
            return super().round(r, state)
        if self.settings.privacy.weights_epsilon:
            return r.step(noised_steps.solve, state, noised_steps.release(r, state))
        if self.settings.data.multi_label:
            return label_steps.solving_round(r, state)
        if r.run.secure:
            return self._solve_securely(r, state)
        sums = r.ask(SUM, r.cohort, r.given(Empty()))
        pooled = self.fill(r, r.step(steps.pool, sums))
        trials = r.ask_each(CROSS_VALIDATE, r.cohort, steps.to_those_in_it, pooled)
        evidence = self.weigh(r, r.step(steps.tally, pooled, trials))
        return partners.by_subtraction(r, r.step(steps.solve, state, evidence), evidence, sums)

    def _solve_securely(self, r: Round, state: Handle[GlobalState]) -> Handle[GlobalState]:
        total = r.total(SUM, r.cohort, r.given(Empty()))
        pooled = self.fill(r, r.step(secure_steps.pool, total))
        trials = r.total(CROSS_VALIDATE_IN_A_SUM, r.cohort, pooled, among=total)
        summed = Handle(lambda: trials.peek().value, trials.tasks)
        evidence = self.weigh(r, r.step(secure_steps.tally, pooled, summed))
        contests = r.ask_each(CONTEST, r.cohort, secure_steps.chosen_head, evidence)
        solved = r.step(secure_steps.note_contests, contests, r.step(steps.solve, state, evidence))
        return partners.by_repeated_sums(r, solved, evidence, SUM, Empty())

    def fill(self, r: Round, pooled: Handle[Pooled | None]) -> Handle[Pooled | None]:
        """Where a method adds the sums of synthetic samples."""
        return pooled

    def weigh(self, r: Round, evidence: Handle[Evidence | None]) -> Handle[Evidence | None]:
        """Where it decides whether they count."""
        return evidence

    def needs_everyone(self, run: Run, number: int) -> bool:
        return number == run.folder.record().founded or not descends(self.settings)

    def spent(self, run: Run) -> bool:
        solved = run.folder.rounds_done() >= run.start.first_round
        return (solved and not descends(self.settings)) or super().spent(run)

    def operations(self) -> list[AnyOp]:
        if self.settings.data.multi_label:
            return [*super().operations(), *label_client.OPERATIONS, partners.CONSENT]
        exact = [SUM, CROSS_VALIDATE, CROSS_VALIDATE_IN_A_SUM, CONTEST, partners.CONSENT]
        private = self.settings.privacy.weights_epsilon
        return [*super().operations(), *([SUM_WITH_NOISE] if private else exact)]

    def allotment(self, run: Loaded) -> Allotment:
        return super().allotment(run).solving(descends(self.settings))

    def export(self, r: Round, state: GlobalState) -> dict[str, Any]:
        exported, solution = super().export(r, state), latest(r.run.folder, "solution")
        if noised := latest(r.run.folder, "noised_solution"):
            return exported | {"solution": None, "noised_solution": noised, "sites_alone": {}}
        model = r.run.classifier.with_weights(state.served)
        contests = alone.contests(r.run, model) if model.objective.exclusive else {}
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
        if self.settings.data.multi_label:
            once += Histograms.none(len(run.data.classes)).size()
        return replace(later, bytes_once=once, trains=descends(self.settings))

    def fills(self, run: Loaded) -> bool:
        """Whether `fill` would add any."""
        return False


def _bytes_of_sums(run: Loaded) -> int:
    classes, width = run.classifier.linear_head()["weight"].shape
    return 4 * width * (classes + (width + 1) // 2)
