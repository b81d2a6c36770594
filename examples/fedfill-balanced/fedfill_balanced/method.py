"""FedAvg's round, and then the adjustment."""

import torch

from fedfill.engine.client import AnyOp
from fedfill.engine.graph import Handle
from fedfill.engine.payload import Empty
from fedfill.engine.round import Round
from fedfill.methods.fedavg.messages import GlobalState
from fedfill.methods.fedavg.method import FedAvg
from fedfill_balanced import BalanceSettings
from fedfill_balanced.client import COUNT, Counts


class Balanced(FedAvg):
    def round(self, r: Round, state: Handle[GlobalState]) -> Handle[GlobalState]:
        averaged = super().round(r, state)
        counts = r.sum(COUNT, r.present, r.given(Empty()))
        return r.step(adjust, averaged, counts)

    def operations(self) -> list[AnyOp]:
        return [*super().operations(), COUNT]


def adjust(r: Round, state: GlobalState, counts: Counts | None) -> GlobalState:
    if not counts or not counts.by_class:
        return state
    r.draft.note(counts)
    prior = torch.tensor(counts.by_class) / sum(counts.by_class)
    model = r.run.classifier.with_weights(state.weights)
    bias = model.head()[-1].data
    bias -= r.settings.section(BalanceSettings).strength * prior.log().to(bias.device)
    # `average` is tested and exported, while clients go on from `weights`.
    return state.but(average=model.weights())
