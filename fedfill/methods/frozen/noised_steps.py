"""The round that solves the head under an ε. It asks once, and tries nothing on the data."""

from dataclasses import dataclass

from fedfill.engine.graph import Handle
from fedfill.engine.method import method_of
from fedfill.engine.round import Round, named
from fedfill.engine.screening import screen_total
from fedfill.engine.sums.summation import Total
from fedfill.methods.fedavg.messages import GlobalState
from fedfill.methods.frozen.noised_head import noised_head
from fedfill.methods.frozen.noised_sums import COUNTS, SUM_WITH_NOISE, Network, UnitSums
from fedfill.methods.frozen.records import NoisedSolution, Solved
from fedfill.training.classifier import Classifier, Weights


@dataclass(frozen=True)
class Released:
    network: Classifier  # whose features were summed
    sums: UnitSums
    deviation: float

    def solved(self, synthetic: UnitSums | None = None) -> Weights:
        return self.network.with_head(noised_head(self.sums, self.deviation, synthetic))


def release(r: Round, state: Handle[GlobalState]) -> Handle[Released | None]:
    request = Handle(lambda: Network(weights=state.peek().served), state.tasks)
    share = method_of(r.settings).allotment(r.run).sums
    return r.step(pool, request, r.total(SUM_WITH_NOISE, r.cohort, request, share))


def pool(r: Round, request: Network, total: Total[UnitSums]) -> Released | None:
    if not screen_total(r, total) or not (sums := total.value):
        return None
    counts = (sums.counts / COUNTS).round().clamp(min=0).long().tolist()
    by_class = dict(zip(r.run.data.classes.names, counts, strict=True))
    solution = NoisedSolution(by_class=by_class, deviation=total.deviation / COUNTS)
    r.draft.note(Solved(noised_solution=solution))
    return Released(r.run.classifier.with_weights(request.weights), sums, total.deviation)


@named("solve")
def solve(r: Round, state: GlobalState, released: Released | None) -> GlobalState:
    return GlobalState(weights=released.solved(), updates=1) if released else state
