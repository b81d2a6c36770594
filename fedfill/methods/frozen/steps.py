"""The server's side: add up the sums, and solve the head that clients' scores favour."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from statistics import median_low
from typing import TypeVar

from fedfill.base import incidents
from fedfill.engine.round import Round
from fedfill.engine.screening import screen
from fedfill.methods.fedavg.messages import GlobalState
from fedfill.methods.frozen.discriminant import SHRINKAGES
from fedfill.methods.frozen.messages import REAL, TEMPERATURES, Pooled, Trials
from fedfill.methods.frozen.records import Contest, Gain, Solution, Solved
from fedfill.methods.frozen.sums import Sums
from fedfill.training.classifier import Weights

WILD = 100  # times the median client's mean square
NO_SCORES = "No client gave scores, so the head's shrinkage is a usual one."
NO_SUMS = "it sent no sums, which need sums.send in a site's policy, and least_count of a class"

Sent = TypeVar("Sent")
AnySums = TypeVar("AnySums", bound=Sums)


@dataclass(frozen=True)
class Evidence:
    pooled: Pooled
    by_client: Mapping[str, Trials]
    total: Trials
    heads: slice  # those to choose among

    def among(self, heads: slice) -> "Evidence":
        return replace(self, heads=heads)

    @property
    def sums(self) -> Sums:
        return self.pooled.real

    def head_from(self, real: Sums) -> Weights:
        """With the shrinkage, the temperature and any synthetic sums that the scores favour."""
        head, temperature = self.total.best(self.heads)
        pooled = self.pooled if real is self.sums else Pooled.of(real, self.pooled.synthetic)
        return pooled.head(head, TEMPERATURES[temperature])


def pool(r: Round, replies: Mapping[str, Sums]) -> Pooled | None:
    return Pooled.of(total) if (total := added_up(r, replies)) else None


def added_up(r: Round, replies: Mapping[str, AnySums]) -> AnySums | None:
    """Of those that may count."""
    shape = r.run.classifier.linear_head()["weight"].shape
    sound = (each for each in replies.values() if each.count and not each.fault(*shape))
    usual = median_low([each.power() for each in sound] or [0])

    def fault(sums: Sums) -> str | None:
        if not sums.count:
            return NO_SUMS if r.settings.sites.exchange else "no images"
        found = sums.fault(*shape)
        return "its sums are wild" if not found and sums.power() > WILD * usual else found

    usable = screen(r, replies, fault)
    return reduce(add, map(replies.__getitem__, usable)) if usable else None


def to_those_in_it(r: Round, client: str, pooled: Sent | None) -> Sent | None:
    """A site that gives no sums sees none of the others'."""
    return None if client in r.draft.excluded else pooled


def tally(r: Round, pooled: Pooled | None, replies: Mapping[str, Trials]) -> Evidence | None:
    if not pooled:
        return None
    nothing, believed = Trials.none(pooled.heads, len(r.run.data.classes)), {}
    held = r.holdings()
    for name, trials in replies.items():
        if trials.is_possible(nothing) and trials.count <= sum(held[name].train):
            believed[name] = trials
        elif trials.seen.numel():
            incidents.report(f"{name}'s cross-validation is impossible, and was discarded.")
    if not (total := reduce(add, believed.values(), nothing)).count:
        incidents.report(NO_SCORES)
    return Evidence(pooled, believed, total, REAL)


def solve(r: Round, state: GlobalState, evidence: Evidence | None) -> GlobalState:
    if not evidence:
        return state
    head, temperature = evidence.total.best(evidence.heads)
    real, held = evidence.pooled.real, r.holdings()
    members = [name for name in r.cohort if name not in r.draft.excluded]

    def contest(own: Trials) -> Contest:
        together, unseen = int(own.rights(head).sum()), int(own.unseen[head])
        return Contest(seen=own.count, alone=own.alone, together=together, unseen=unseen)

    solution = Solution(
        by_class=dict(zip(r.run.data.classes.names, real.counts.tolist(), strict=True)),
        withheld=max(0, sum(sum(held[name].train) for name in members) - real.count),
        shrinkage=SHRINKAGES[head % len(SHRINKAGES)],
        temperature=TEMPERATURES[temperature],
        by_client={name: contest(own) for name, own in evidence.by_client.items()},
    )
    if (total := evidence.total).count:
        solution.loss = float(total.balanced(total.loss[head, temperature]))
    if total.count and len(members) > 1:
        together, unseen = int(total.rights(head).sum()), int(total.unseen[head])
        solution.unseen = Gain.in_accuracy(total.count, together, unseen)
    r.draft.note(Solved(solution=solution))
    solved = evidence.head_from(real)
    return GlobalState(weights=r.run.classifier.with_head(solved), updates=1)
