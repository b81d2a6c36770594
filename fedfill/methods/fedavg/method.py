"""The round of federated averaging, on which most other methods build."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch

from fedfill.base.errors import InputError
from fedfill.base.own_code import digest_of_code
from fedfill.data.classes import ClassMap
from fedfill.data.dataset import Dataset
from fedfill.engine import calibration, earlier_models, validation
from fedfill.engine.client import AnyOp
from fedfill.engine.forecast import Forecast
from fedfill.engine.graph import Handle
from fedfill.engine.method import Method
from fedfill.engine.models import export_model
from fedfill.engine.round import Round
from fedfill.engine.run import Loaded, Run, Stacks
from fedfill.engine.scoring import noised_final_score, score_final_model
from fedfill.methods.fedavg import contribution, memory, stacking, steps
from fedfill.methods.fedavg.client import TRAIN
from fedfill.methods.fedavg.messages import Broadcast, GlobalState
from fedfill.methods.fedavg.presentation import PRESENTATION
from fedfill.modalities.run_data import RunData
from fedfill.runs.run_folder import MODEL_FOLDER
from fedfill.settings import Settings
from fedfill.training import metrics
from fedfill.training.aggregation import WEIGHTING_POWERS
from fedfill.training.blueprints import Blueprint, blueprint_of
from fedfill.training.classifier import Weights
from fedfill.training.private_descent import require_private_layers
from fedfill.training.refitting import refitted
from fedfill.training.trial import take_a_step

CONTRIBUTE = contribution.contributing(TRAIN)


class FedAvg(Method[GlobalState]):
    state = GlobalState
    presentation = PRESENTATION
    serves_weights = True

    def round(self, r: Round, state: Handle[GlobalState]) -> Handle[GlobalState]:
        if self.settings.data.multi_label:
            state = r.step(steps.set_thresholds, state)
        proposed = self.propose(r, state)
        if self.settings.tuning.enabled:
            return r.step(steps.smooth, proposed)
        # A fork may have inherited an average.
        return Handle(lambda: proposed.peek().but(average={}), proposed.tasks)

    def propose(self, r: Round, state: Handle[GlobalState]) -> Handle[GlobalState]:
        """The next weights. This is the part that other methods replace or add to."""
        request = r.step(self.broadcast, state)
        if not r.run.secure:
            return r.step(steps.aggregate, state, r.ask(TRAIN, r.cohort, request))
        total = r.total(CONTRIBUTE, r.cohort, request, self.allotment(r.run).training)
        return r.step(contribution.aggregate, state, total)

    def broadcast(self, r: Round, state: GlobalState) -> Broadcast:
        names, server = r.run.classifier.parameter_names(), r.settings.server
        return memory.announce(state, r.settings.training, names).but(
            withdrawn=r.stock.withdrawn,
            share=self.allotment(r.run).training * r.run.start.budget_left,
            rounds_before=r.number - r.age,
            power=float(WEIGHTING_POWERS[server.weighting]),
            max_count=server.max_count,
        )

    def operations(self) -> list[AnyOp]:
        return [TRAIN, CONTRIBUTE, *validation.OPERATIONS, *calibration.OPERATIONS]

    def needs_single_updates(self) -> str | None:
        server = self.settings.server
        if server.rule != "mean" or server.clip:
            return "server.rule and server.clip compare clients' updates with one another"
        return None

    def begin(self, run: Run) -> GlobalState:
        return GlobalState(weights=earlier_models.starting_weights(run))

    def refit(self, run: Run, state: GlobalState, classes: Sequence[str]) -> GlobalState:
        """Clients' memories begin afresh, unless they have nothing that goes by class."""
        has_rows = state.drift or self.settings.training.own_layers == "all"
        return state.but(
            weights=refitted(state.weights, classes, run.classifier),
            average=refitted(state.average, classes, run.classifier),
            moments=refitted(state.moments, classes, run.classifier, torch.zeros_like),
            drift={},
            remembered={} if has_rows else state.remembered,
        )

    def served(self, state: GlobalState) -> Weights:
        return state.served

    def export(self, r: Round, state: GlobalState) -> dict[str, Any]:
        run, model = r.run, r.run.classifier.with_weights(state.served)
        model = calibration.calibrated(r, model, self.allotment(run).calibration)
        scores = score_final_model(r, model)
        scores["calibration"] = model.calibration and model.calibration.model_dump(mode="json")
        scores |= noised_final_score(r, state.served, scores, self.allotment(run).final)
        scores["own_models"] = run.data.test and _own_models(run, state, run.data.test)
        scores |= {"multi_label": True} if self.settings.data.multi_label else {}
        export_model(model, run.folder / MODEL_FOLDER)  # only now that it has not diverged
        return scores

    def blueprint(self, classes: ClassMap) -> Blueprint:
        return blueprint_of(self.settings, classes)

    def form(self) -> object:
        model = self.settings.model
        network = model.model_dump(exclude={"pretrained", "image_size", "start_from"})
        return self.state, network, self.medium(), self.settings.uses_group_norm

    def prepare(self, run: Loaded) -> dict[str, str]:
        return self._prepare_network(run) | earlier_models.checked_start(run)

    def _prepare_network(self, run: Loaded) -> dict[str, str]:
        if self.settings.privacy.weights_epsilon:
            require_private_layers(run.classifier)
        if plan := run.classifier.blueprint.freezing:
            _require_named(self.settings, run.classifier.blueprint)
            return {"frozen backbone": plan.digest}
        code = self.settings.model.code
        if code:
            take_a_step(run.classifier, self.settings)
        return {"model's code": digest_of_code("model.code", code)} if code else {}

    def forecast(self, run: Loaded) -> Forecast:
        settings, weights = self.settings, run.classifier.weights()
        training, server, patience = settings.training, settings.server, settings.stopping.patience
        whole = sum(each.nbytes for each in weights.values())
        learned = sum(weights[name].nbytes for name in run.classifier.parameter_names())
        moments = bool(server.momentum) if server.optimiser == "sgd" else 2
        drifts = bool(training.control or training.dynamic)
        return Forecast(
            bytes_each=int(
                (2.75 if run.secure else 2) * (whole + learned * bool(training.control))
            ),
            bytes_to_all=whole if settings.sites.exchange or patience else 0,
            may_stop=bool(patience),
            checkpoint_bytes=whole * (1 + settings.tuning.enabled) + learned * (moments + drifts),
            descends_plainly=True,
        )

    def stacks(self, data: RunData[Any], cohort: Sequence[str]) -> Stacks:
        return stacking.stacks(self.settings, data, cohort)


def _require_named(settings: Settings, blueprint: Blueprint) -> None:
    if settings.sites.exchange and blueprint.architecture != settings.model.name:
        raise InputError("Each site loads the frozen backbone by its name, so give model.name one.")


def _own_models(run: Run, state: GlobalState, test: Dataset) -> dict[str, Any] | None:
    """Means over the simulated clients that keep layers. A domain is scored by its own clients."""
    overall, by_domain = [], defaultdict(list)
    for name, data in run.data.clients.items():
        kept = memory.stored(run.folder.client(name), state.remembered.get(name))
        if kept and (own := kept.own):
            scores = metrics.evaluate(run.classifier.with_weights(state.served | own), test)
            overall.append(scores.accuracy)
            for domain in sorted(scores.by_domain.keys() & set(data.train.domains)):
                by_domain[str(domain)].append(scores.by_domain[domain].accuracy)
    means = {domain: fmean(accuracies) for domain, accuracies in by_domain.items()}
    return {"accuracy": fmean(overall), "by_domain": means} if overall else None
