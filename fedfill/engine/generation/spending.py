"""What a run has spent, read from its manifests."""

from fedfill.engine.round import Round
from fedfill.runs.pool.generation import Generated, ordered_until
from fedfill.runs.run_folder import RunFolder
from fedfill.settings.generation import BudgetSettings
from fedfill.synthesis.budget import Spending
from fedfill.synthesis.generators.drawing import NO_WORKER


def spending_by_round(folder: RunFolder, first_round: int) -> dict[int, Spending]:
    """The running total from `first_round` on."""
    total, totals = Spending(), {}
    before = sum(ordered_until(folder, first_round - 1).values())
    for manifest in folder.manifests()[first_round - 1 :]:
        details = Generated.model_validate(manifest.details)
        ordered = sum(details.supply.ordered.values()) or before
        images = ordered - before - details.supply.faults.get(NO_WORKER, 0)
        total = total.plus(Spending(max(0, images), seconds=manifest.seconds))
        totals[manifest.round] = total = total.plus(Spending.on_prompts(details.writing))
        before = ordered
    return totals


def spending_before(r: Round) -> Spending:
    """As far as any budget needs to know."""
    if r.settings.budget == BudgetSettings():
        return Spending()
    return spending_by_round(r.run.folder, r.run.start.first_round).get(r.number - 1, Spending())
