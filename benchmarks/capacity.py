"""What a site costs the coordinator in a round, with ResNet-18 and real S3 on loopback."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import timm

from fedfill.storage.mailbox.protocol import digest_of
from fedfill.storage.message import Message
from fedfill.storage.s3 import S3
from fedfill.storage.store import Store
from fedfill.training.aggregation import find_fault, gradient_diversity, weighted_mean
from infra.keys import EXCHANGE, IDENTITIES_FILE, make_keys
from infra.parts import SeaweedFs

REPEATS = 7
UPDATES = 4


def show(name: str, work: Callable[[], object], per: int = 1) -> None:
    seconds = []
    for _ in range(1 + REPEATS):
        started = time.perf_counter()
        work()
        seconds.append(1000 * (time.perf_counter() - started) / per)
    del seconds[0]
    print(f"{name}: {median(seconds):.0f} ms ({min(seconds):.0f} to {max(seconds):.0f})")


def main() -> None:
    network = timm.create_model("resnet18", num_classes=10)
    weights, names = network.state_dict(), [name for name, _ in network.named_parameters()]
    content, updates = Message(weights).to_bytes(), [weights] * UPDATES

    def aggregate() -> None:
        assert not any(find_fault(each, weights) for each in updates)
        gradient_diversity(updates, weights, names)
        weighted_mean((each, 1) for each in updates)

    print(f"An update has {len(content) / 1e6:.0f} MB.")
    show("Its digest, and unpacking it", lambda: (digest_of(content), Message.from_bytes(content)))
    show("Screening and averaging it", aggregate, UPDATES)
    with tempfile.TemporaryDirectory() as folder:
        key, secret = make_keys(home := Path(folder), [])["coordinator"].values()
        server = SeaweedFs(home, home / IDENTITIES_FILE)
        server.start()
        try:
            server.wait()
            store = Store(f"s3://{EXCHANGE}", S3(key=key, secret=secret, endpoint_url=server.url))
            store.exists("update")  # after one answer it waits out the server's slow first write
            store.write("update", content)
            show("Fetching it from S3", lambda: store.read("update"))
            show("A small write to S3", lambda: store.write("call", b"{}"))
            show("A small read from S3", lambda: store.read("call"))
        finally:
            server.kill()


if __name__ == "__main__":
    main()
