"""The server's side under secure sums, where it can check only totals."""

from collections.abc import Mapping

from fedfill.base import incidents
from fedfill.engine.round import Round, named
from fedfill.engine.screening import screen_total
from fedfill.engine.sums.summation import Total
from fedfill.methods.fedavg.messages import GlobalState
from fedfill.methods.frozen.messages import REAL, Chosen, OwnContest, Pooled, Trials
from fedfill.methods.frozen.records import Contest, Solved
from fedfill.methods.frozen.steps import NO_SCORES, Evidence
from fedfill.methods.frozen.sums import Sums


def pool(r: Round, total: Total[Sums]) -> Pooled | None:
    sums, fault = total.value, None
    if sums and not sums.count:
        fault = "no class has the sites' least_count of images in all"
    elif sums and (sums.count != total.samples or sums.fault(*sums.features.shape)):
        fault = "the total is one that no images could give"
    return Pooled.of(sums) if screen_total(r, total, fault) and sums else None


def tally(r: Round, pooled: Pooled | None, total: Trials | None) -> Evidence | None:
    if not pooled:
        return None
    nothing = Trials.none(pooled.heads, len(r.run.data.classes))
    if not total or not total.is_possible(nothing) or not 0 < total.count <= pooled.real.count:
        incidents.report(NO_SCORES)
        total = nothing
    return Evidence(pooled, {}, total, REAL)


def chosen_head(r: Round, client: str, evidence: Evidence | None) -> Chosen | None:
    if not evidence or client in r.draft.excluded:
        return None
    return Chosen(head=evidence.total.best(evidence.heads)[0])


@named("compare with alone")
def note_contests(r: Round, replies: Mapping[str, OwnContest], solved: GlobalState) -> GlobalState:
    if solution := Solved(**r.draft.details).solution:
        solution.by_client = {
            name: Contest(**dict(own))
            for name, own in replies.items()
            if max(own.alone, own.together, own.unseen, 1) <= own.seen
        }
        r.draft.note(Solved(solution=solution))
    return solved
