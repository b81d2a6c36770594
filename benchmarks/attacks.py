"""What two hostile clients in every ten do to the demo, with and without the `robust` preset."""

import argparse
from dataclasses import replace

from benchmarks.runs import HOME, SEEDS, bench, spread, train
from fedfill.engine.client import Client
from fedfill.methods.fedavg import client as fedavg
from fedfill.methods.fedavg.messages import Broadcast, Update
from fedfill.training.aggregation import blend

HOSTILE = ("client-00", "client-05")
SCALE = -10  # of its step
CLAIMED_COUNT = 10**6
EVERY_ROUND = ("clients.count=10", "clients.per_round=10", "clients.within_domains=false")


def flipping(client: Client, request: Broadcast) -> Update:
    if client.name in HOSTILE:
        own, last = client.data.train, len(client.classifier.blueprint.classes) - 1
        client = replace(
            client, data=replace(client.data, train=replace(own, labels=last - own.labels))
        )
    return _boasting(client, fedavg.train(client, request))


def scaling(client: Client, request: Broadcast) -> Update:
    update = fedavg.train(client, request)
    if client.name in HOSTILE:
        update = update.but(weights=blend(request.weights, update.weights, SCALE))
    return _boasting(client, update)


def _boasting(client: Client, update: Update) -> Update:
    return update.but(count=CLAIMED_COUNT) if client.name in HOSTILE else update


ATTACKS = {"none": fedavg.train, "flip": flipping, "scale": scaling}
DEFENCES = {
    "mean": ["training.control=0", "server.max_count=600"],
    "robust": [],
    "median": ["training.control=0", "server.rule=median"],
    "trimmed_mean": ["training.control=0", "server.rule=trimmed_mean", "server.tolerate=2"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("partition", choices=("iid", "dirichlet"))
    parser.add_argument("--defence", action="append", choices=DEFENCES)
    parser.add_argument("--attack", action="append", choices=ATTACKS)
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    with bench():
        for defence in options.defence or DEFENCES:
            for attack in options.attack or ATTACKS:
                presets = ["demo", "tuned", *["robust"] * (defence == "robust")]
                given = [*EVERY_ROUND, f"clients.partition={options.partition}", *DEFENCES[defence]]
                summaries = [
                    train(
                        HOME / f"attacks/{options.partition}-{defence}-{attack}-{seed}",
                        presets,
                        [*given, *options.set, f"seed={seed}"],
                        {"train": ATTACKS[attack]},
                    )
                    for seed in SEEDS
                ]
                print(defence, attack, spread([each["accuracy"] for each in summaries]), flush=True)


if __name__ == "__main__":
    main()
