"""FedTextGrad's round."""

from typing import Any

from fedfill.base.errors import InputError
from fedfill.base.model_files import deferrable
from fedfill.engine.client import AnyOp, Client
from fedfill.engine.forecast import Forecast
from fedfill.engine.generation.spending import spending_by_round
from fedfill.engine.graph import Handle
from fedfill.engine.method import Method
from fedfill.engine.round import Round
from fedfill.engine.run import Loaded, Run
from fedfill.methods.fedtextgrad import steps
from fedfill.methods.fedtextgrad.client import TEST, TRAIN, VALIDATE
from fedfill.methods.fedtextgrad.cost import ceiling
from fedfill.methods.fedtextgrad.export import export
from fedfill.methods.fedtextgrad.presentation import PRESENTATION
from fedfill.methods.fedtextgrad.records import State
from fedfill.methods.fedtextgrad.settings import FedTextGradSettings
from fedfill.methods.fedtextgrad.surprisal import meter_of
from fedfill.methods.fedtextgrad.tutor import CRITIC_SETTING, fits, language_models


class FedTextGrad(Method[State]):
    state = State
    scoring_advice = (
        "To score it, run with --preset textgrad-initial and its text as fedtextgrad.prompt."
    )
    presentation = PRESENTATION

    def round(self, r: Round, state: Handle[State]) -> Handle[State]:
        uploads = r.ask_each(TRAIN, r.cohort, steps.prompt_for, state)  # criticise and rewrite
        merged = r.step(steps.merge, state, uploads)
        counts = r.ask_each(VALIDATE, r.present, steps.candidates_for, merged)
        return r.step(steps.keep_the_best, merged, counts)

    def operations(self) -> list[AnyOp]:
        return [TRAIN, VALIDATE, TEST]

    def begin(self, run: Run) -> State:
        return State.first(self._own)

    def export(self, r: Round, state: State) -> dict[str, Any]:
        return export(r, state)

    def form(self) -> object:
        return self.state, self._own.merge == "none"

    def prepare(self, run: Loaded) -> dict[str, str]:
        if critic := self._own.critic_model:
            with deferrable():
                run.backends.language_model(critic, CRITIC_SETTING)
        with deferrable():
            meter_of(self.settings)
        solver = run.backends.language_model(self.settings.prompts.model)
        if not fits(State.first(self._own).initial, solver, self._own):
            raise InputError(
                "fedtextgrad.prompt is over fedtextgrad.max_prompt_tokens, or with answer_tokens"
                f" too long for {solver.name}."
            )
        return {}

    def prepare_site(self, client: Client) -> None:
        language_models(self.settings, client.backends, client.limits.critic_model)

    def forecast(self, run: Loaded) -> Forecast:
        if not self.settings.sites.exchange:
            return Forecast(ceiling=ceiling(self.settings, run.data))
        remark = "The cost depends on the sites' questions. budget.max_tokens bounds it."
        return Forecast(remarks=(remark,))

    def spent(self, run: Run) -> bool:
        course = spending_by_round(run.folder, 1)
        return bool(course and course[len(course)].exhausted(self.settings))

    @property
    def _own(self) -> FedTextGradSettings:
        return self.settings.section(FedTextGradSettings)
