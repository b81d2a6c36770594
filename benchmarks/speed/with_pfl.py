"""The work in pfl, in one process or in several. It averages no BatchNorm statistics."""

import os
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics, Weighted
from pfl.model.pytorch import PyTorchModel
from torch.nn import functional

from benchmarks.speed.work import Batch, Work, shared_work

RANK, PROCESSES = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
NEVER = 10**6


class OwnImages(Dataset):  # type: ignore[misc]
    def __init__(self, turn: tuple[int, int]) -> None:
        super().__init__([torch.empty(shared_work().size(turn[0]))])
        self._turn = turn

    def iter(self, batch_size: int | None) -> Iterator[Batch]:
        return shared_work().batches(*self._turn)


class TestEachRound(TrainingProcessCallback):  # type: ignore[misc]
    def after_central_iteration(self, *_: Any, **__: Any) -> tuple[bool, Metrics]:
        right = torch.tensor(shared_work().test(RANK, PROCESSES))
        if PROCESSES > 1:
            torch.distributed.all_reduce(right)
        shared_work().end_round(int(right))
        return False, Metrics()


def as_pfl_model(work: Work) -> PyTorchModel:
    network: Any = work.network

    def loss(images: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        if not network.training:
            network.train()
        return functional.cross_entropy(network(images), targets)

    network.loss = loss
    network.metrics = lambda *_: {"none": Weighted(0, 1)}  # only round 1 asks clients for any
    return PyTorchModel(network, work.optimiser, torch.optim.SGD(network.parameters(), 1))


def main() -> None:
    work = shared_work()
    rounds = [list(map(tuple, cohort)) for cohort in work.plan["rounds"]]
    turns = [turn for cohort in rounds for turn in cohort]
    sizes = {turn: work.size(turn[0]) for turn in turns}  # by which pfl balances its processes
    clients = FederatedDataset(OwnImages, cycle(turns).__next__, sizes)
    FederatedAveraging().run(
        NNAlgorithmParams(len(rounds), NEVER, len(rounds[0]), val_cohort_size=0),
        SimulatedBackend(clients, None, [WeightByDatapoints()]),
        as_pfl_model(work),
        # One pass over OwnImages is all the epochs.
        NNTrainHyperParams(
            local_num_epochs=1, local_learning_rate=work.plan["learning_rate"], local_batch_size=1
        ),
        NNEvalHyperParams(local_batch_size=work.plan["batch_size"]),
        [TestEachRound()],
        send_metrics_to_platform=False,
    )
    if not RANK:
        work.report()
