"""The coordinator's side of a Dask cluster. With no disk in common, mail goes by the run folder."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from fedfill.exchange.protocol import digest_of
from fedfill.federation.round import Round
from fedfill.federation.simulated import SimulatedClients
from fedfill.storage.message import Message
from fedfill.storage.run_folder import round_file
from fedfill.synthesis.generators.drawing import Drawing, Order, Origin

MAIL_FOLDER = "cluster"  # in a round's scratch folder


@dataclass(frozen=True)
class Errand:
    """For some clients. All that is large or private is in the files that it names."""

    round: int
    operation: str
    requests: dict[str, str]  # by client
    stacks: list[list[str]]


class Cluster(Protocol):
    size: int

    def answer(self, errand: Errand) -> dict[str, str]:
        """By client, the file with its reply."""
        ...

    def draw(self, origin: Origin, orders: Sequence[Order]) -> list[Drawing]: ...


class ClientsOnCluster(SimulatedClients):
    cluster: Cluster  # the flow connects it

    def __init__(self) -> None:
        super().__init__()
        self._uploading = threading.Lock()
        self._latest: tuple[Message, str] | None = None

    def _answers(
        self, at: Round, operation: str, requests: Mapping[str, str]
    ) -> Iterator[tuple[str, Message]]:
        files = {key: self._upload(at, at.read(key)) for key in set(requests.values())}
        stacks = at.stacks(operation, requests)
        errand = Errand(
            at.number, operation, {n: files[key] for n, key in requests.items()}, stacks
        )
        for name, file in self.cluster.answer(errand).items():
            yield name, Message.read(at.run.folder, file)

    def _upload(self, at: Round, message: Message) -> str:
        """A broadcast goes up once, however many tasks carry it."""
        with self._uploading:
            latest = self._latest
            if not latest or latest[0] is not message:
                content = message.to_bytes()
                at.run.folder.write(file := mail_file(at.number, digest_of(content)), content)
                latest = self._latest = message, file
        return latest[1]


class ClusterGenerator:
    """The coordinator loads no model. Each worker does, once."""

    cluster: Cluster  # the flow connects it

    def __init__(self, origin: Origin, batch_size: int) -> None:
        self.origin, self.batch_size, self.concurrency = origin, batch_size, 1

    def fits(self, prompt: str) -> bool:
        return True  # the worker has the tokenizer, and shortens it

    def draw(self, orders: Sequence[Order]) -> list[Drawing]:
        return self.cluster.draw(self.origin, orders)


def mail_file(number: int, name: str) -> str:
    return round_file(number, f"scratch/{MAIL_FOLDER}/{name}.safetensors")
