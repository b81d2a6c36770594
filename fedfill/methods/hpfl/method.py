"""HPFL leaves the rounds as they are. Their model is the backbone, for which plug-ins follow."""

from typing import Any

from fedfill.engine import validation
from fedfill.engine.client import AnyOp
from fedfill.engine.round import Round
from fedfill.engine.run import Loaded
from fedfill.methods.fedavg.messages import GlobalState
from fedfill.methods.fedavg.method import FedAvg
from fedfill.methods.hpfl import steps
from fedfill.methods.hpfl.client import PLUG, QUERY, SELECT, TRY, Backbone
from fedfill.methods.hpfl.presentation import PRESENTATION
from fedfill.methods.hpfl.settings import HpflSettings
from fedfill.methods.hpfl.store import PlugInStore
from fedfill.runs.run_folder import MODEL_FOLDER


class Hpfl(FedAvg):
    presentation = PRESENTATION
    plug_ins = PlugInStore

    def export(self, r: Round, state: GlobalState) -> dict[str, Any]:
        exported, run = super().export(r, state), r.run
        earlier = PlugInStore(run.folder / MODEL_FOLDER, run.classifier.with_weights(state.served))
        holdings, panel = r.holdings(), validation.panel(r)
        backbone, due = r.given(Backbone(weights=state.served)), steps.due(r, earlier, holdings)

        made = r.ask(PLUG, list(due), backbone)
        store = r.step(steps.stock, r.given(earlier), r.given(due), made)
        if self.settings.section(HpflSettings).selection == "client":
            selection = steps.select_at_clients(r, panel, store)
        else:
            selection = r.step(steps.select_at_server, store, r.ask(QUERY, panel, backbone))
        scores = r.ask_each(TRY, panel, steps.heads_to_try, selection)
        figures = r.step(steps.score, selection, scores, r.given(holdings))
        return exported | figures.result().for_summary()

    def operations(self) -> list[AnyOp]:
        return [*super().operations(), PLUG, SELECT, QUERY, TRY]

    def prepare(self, run: Loaded) -> dict[str, str]:
        run.classifier.linear_head()  # a model without one is refused before round 1
        return super().prepare(run)
