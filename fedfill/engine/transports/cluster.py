"""The coordinator's side of a Dask cluster. Requests and replies go by the run folder."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from fedfill.engine.client import ClientOp, Reply, Request
from fedfill.engine.payload import Payload
from fedfill.engine.run import Opened, Stacks
from fedfill.engine.transports.simulated import SimulatedClients
from fedfill.runs.run_folder import round_file
from fedfill.storage.mailbox.protocol import digest_of
from fedfill.storage.message import Message
from fedfill.synthesis.generators.drawing import Drawing, Order, Origin

MESSAGES_FOLDER = "cluster"  # in a round's scratch folder


@dataclass(frozen=True)
class ClusterCall:
    """For some clients. All that is large or private is in the files that it names."""

    round: int
    operation: str
    requests: dict[str, str]  # by client
    stacks: Stacks


class Cluster(Protocol):
    size: int

    def answer(self, call: ClusterCall) -> dict[str, str]:
        """By client, the file with its reply."""
        ...

    def draw(self, origin: Origin, orders: Sequence[Order]) -> list[Drawing]: ...


class ClientsOnCluster(SimulatedClients):
    cluster: Cluster  # the flow connects it

    def __init__(self, run: Opened) -> None:
        super().__init__(run)
        self._uploading = threading.Lock()
        self._latest: tuple[Payload, str] | None = None

    def call(
        self,
        number: int,
        op: ClientOp[Request, Reply],
        requests: Mapping[str, Request],
        shared: bool,
        stacks: Stacks,
    ) -> Iterator[tuple[str, Reply]]:
        files = {name: self._upload(number, request) for name, request in requests.items()}
        for name, file in self.cluster.answer(ClusterCall(number, op.name, files, stacks)).items():
            yield name, op.reply.from_message(Message.read(self._run.folder, file))

    def _upload(self, number: int, request: Payload) -> str:
        """A broadcast goes up once, however many tasks carry it."""
        with self._uploading:
            if not self._latest or self._latest[0] is not request:
                content = request.to_message().to_bytes()
                self._run.folder.write(file := message_file(number, digest_of(content)), content)
                self._latest = request, file
            return self._latest[1]


class ClusterGenerator:
    """The coordinator loads no model. Each worker does, once."""

    cluster: Cluster  # the flow connects it

    def __init__(self, origin: Origin, batch_size: int) -> None:
        self.origin, self.batch_size, self.concurrency = origin, batch_size, 1

    def fits(self, prompt: str) -> bool:
        return True  # the worker has the tokenizer, and shortens it

    def draw(self, orders: Sequence[Order]) -> list[Drawing]:
        return self.cluster.draw(self.origin, orders)


def message_file(number: int, name: str) -> str:
    return round_file(number, f"scratch/{MESSAGES_FOLDER}/{name}.safetensors")
