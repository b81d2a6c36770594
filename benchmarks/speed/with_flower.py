"""The work in Flower, with a one-thread Ray worker on each core."""

import os
import time
from collections.abc import Iterable

import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from benchmarks.speed.work import shared_work


class PlannedCohorts(FedAvg):  # type: ignore[misc]
    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        plan = shared_work().plan
        while len(nodes := sorted(grid.get_node_ids())) < len(plan["starts"]) - 1:
            time.sleep(0.1)
        largest_first = sorted(
            plan["rounds"][server_round - 1], key=lambda t: -shared_work().size(t[0])
        )
        return [
            Message(
                RecordDict(
                    {"arrays": arrays, "turn": ConfigRecord({"client": client, "seed": seed})}
                ),
                nodes[client],
                "train",
            )
            for client, seed in largest_first
        ]


def train(request: Message, _: Context) -> Message:
    torch.set_num_threads(1)
    work, turn = shared_work(), request.content["turn"]
    work.network.load_state_dict(request.content["arrays"].to_torch_state_dict())
    work.train(turn["client"], turn["seed"])
    count = MetricRecord({"num-examples": work.size(turn["client"])})
    content = RecordDict({"arrays": ArrayRecord(work.network.state_dict()), "metrics": count})
    return Message(content, reply_to=request)


def serve(grid: Grid, _: Context) -> None:
    work = shared_work()

    def test(number: int, arrays: ArrayRecord) -> None:
        if number:
            work.network.load_state_dict(arrays.to_torch_state_dict())
            work.end_round(work.test())

    first, rounds = ArrayRecord(work.network.state_dict()), len(work.plan["rounds"])
    PlannedCohorts(fraction_evaluate=0).start(grid, first, rounds, evaluate_fn=test)
    work.report()


def main() -> None:
    client, server = ClientApp(), ServerApp()
    client.train()(train)
    server.main()(serve)
    ray = {"num_cpus": os.cpu_count(), "include_dashboard": False, "object_store_memory": 2**30}
    backend = {"client_resources": {"num_cpus": 1, "num_gpus": 0}, "init_args": ray}
    run_simulation(server, client, len(shared_work().plan["starts"]) - 1, backend_config=backend)


if __name__ == "__main__":
    # By its own name, so that workers import this module and keep what it has loaded.
    from benchmarks.speed import with_flower

    with_flower.main()
