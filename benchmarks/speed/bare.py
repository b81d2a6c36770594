"""Federated averaging as a plain loop."""

import torch

from benchmarks.speed.work import Work


def main() -> None:
    work = Work()
    state = work.network.state_dict()
    for cohort in work.plan["rounds"]:
        start = {name: each.clone() for name, each in state.items()}
        mean = {name: torch.zeros_like(each, dtype=torch.float32) for name, each in state.items()}
        total = sum(work.size(client) for client, _ in cohort)
        for client, seed in cohort:
            work.network.load_state_dict(start)
            work.train(client, seed)
            for name, each in state.items():
                mean[name].add_(each, alpha=work.size(client) / total)
        work.network.load_state_dict(mean)
        work.end_round(work.test())
    work.report()


if __name__ == "__main__":
    main()
