"""Under an ε: synthetic samples cost none of it, so they do all that they can, and sums the rest.

On a backbone they make up for the noise. Any other network learns its features from them.
"""

import torch

from fedfill.engine import noised_scores
from fedfill.engine.graph import Handle
from fedfill.engine.method import method_of
from fedfill.engine.noised_scores import Rivals, Showing
from fedfill.engine.round import Round, named
from fedfill.methods.best import filling, weighing
from fedfill.methods.best.records import Finding, Refit, Verdict, Weighed
from fedfill.methods.fedavg.messages import GlobalState
from fedfill.methods.frozen import noised_steps, solves
from fedfill.methods.frozen.noised_steps import Released
from fedfill.methods.frozen.noised_sums import UnitSums
from fedfill.methods.frozen.sums import Sums
from fedfill.methods.gpt_fl import steps as gpt_fl
from fedfill.runs.pool.samples import SampleKey

FAVOURITE, OTHER = "favourite", "other"


def first_round(r: Round, state: Handle[GlobalState]) -> Handle[GlobalState]:
    if not r.settings.generates:
        released = noised_steps.release(r, state)
        if solves(r.settings):
            r.step(say_so, released)
        return r.step(noised_steps.solve, state, released)
    if solves(r.settings):
        samples = filling.draw(r, r.step(filling.shortfall_of_all))
        rivals = r.step(with_and_without, noised_steps.release(r, state), samples)
    else:
        state = gpt_fl.warm_up(r) if gpt_fl.is_due(r) else state
        rivals = r.step(after_and_before, noised_steps.release(r, state))
    asked = Handle(
        lambda: both if (both := rivals.peek()) and OTHER in both.models else None, rivals.tasks
    )
    share = method_of(r.settings).allotment(r.run).choice
    return r.step(choose, state, rivals, noised_scores.show(r, asked, share))


@named("weigh")
def say_so(r: Round, released: Released | None) -> None:
    if released:
        r.draft.note(Weighed(synthetic=Verdict(finding="no generator", short={})))


@named("solve")
def with_and_without(r: Round, released: Released | None, keys: list[SampleKey]) -> Rivals | None:
    if not released:
        return None
    models, verdict = {FAVOURITE: released.solved()}, Verdict(finding="none came", short={})
    if keys:
        (features, labels), classes = gpt_fl.features_of_pool(r, keys), len(r.run.data.classes)
        verdict = Verdict(finding="useless", short={}, samples=len(keys))
        if weighing.shows_classes(Sums.of(features, labels, classes)):
            synthetic = UnitSums.of(features, labels, torch.ones(len(keys)).double(), classes)
            models = {FAVOURITE: released.solved(synthetic), OTHER: models[FAVOURITE]}
            verdict.finding = "cannot tell"
    r.draft.note(Weighed(synthetic=verdict))
    return Rivals(models=models)


@named("solve")
def after_and_before(r: Round, released: Released | None) -> Rivals | None:
    if not released:
        return None
    return Rivals(models={FAVOURITE: released.solved(), OTHER: released.network.weights()})


def choose(
    r: Round, state: GlobalState, rivals: Rivals | None, showing: Showing | None
) -> GlobalState:
    """The favourite stays unless it is behind by more than noise and chance can explain."""
    if not rivals:
        return state
    lead, margin = showing.lead(FAVOURITE) if showing else (0, 1)
    if not solves(r.settings):
        r.draft.note(Weighed(refit=Refit(lead=lead, margin=margin)))
    elif showing:
        verdict = Weighed(**r.draft.details).synthetic
        assert verdict
        finding: Finding = (
            "helped" if lead > margin else "hurt" if lead < -margin else "cannot tell"
        )
        news = {"finding": finding, "lead": lead, "margin": margin}
        r.draft.note(Weighed(synthetic=verdict.model_copy(update=news)))
    return GlobalState(weights=rivals.models[OTHER if lead < -margin else FAVOURITE], updates=1)
