"""Clients that live in the coordinator's own process."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from fedfill.data.holdings import Holdings
from fedfill.federation import parcels
from fedfill.federation.client import Client, client_threads
from fedfill.federation.inbox import INBOX, parcel_name
from fedfill.federation.round import Mail, Round
from fedfill.federation.run import Run, Workshop
from fedfill.privacy.books import Books
from fedfill.storage.message import Message
from fedfill.storage.run_folder import KEPT_FOLDER, RunFolder
from fedfill.storage.slugs import slug


class SimulatedClients:
    def __init__(self) -> None:
        self._names: list[str] = []
        self._news: dict[str, Holdings] = {}

    def gather(self, at: Round) -> list[str]:
        if not self._names:
            run, known = at.run, at.run.folder.holdings()
            self._names = list(run.data.clients)
            self._news = {
                n: held for n, held in run.data.holdings().items() if held != known.get(n)
            }
            _restock(run)
        return self._names

    def call(self, at: Round, operation: str, requests: Mapping[str, str]) -> Mail:
        run, replies = at.run, {}
        if not requests:
            return {}
        with at.step(operation, client_threads(run.settings)):
            for name, reply in self._answers(at, operation, requests):
                replies[name] = at.post(f"{operation}/{slug(name)}", reply)
                run.cancellation.check()
        return replies

    def present(self) -> list[str]:
        return self._names

    def news(self) -> dict[str, Holdings]:
        news, self._news = self._news, {}
        return news

    def _answers(
        self, at: Round, operation: str, requests: Mapping[str, str]
    ) -> Iterator[tuple[str, Message]]:
        stacks = at.stacks(operation, requests)
        return answers(at.run, at.run.folder, at.number, operation, requests, stacks, at.read)


def answers(
    run: Workshop,
    folder: RunFolder,
    number: int,
    operation: str,
    requests: Mapping[str, str],
    stacks: Sequence[Sequence[str]],
    read: Callable[[str], Message],
) -> Iterator[tuple[str, Message]]:
    """Each client's reply. Those in a stack have the same request, and answer it together."""

    def client(name: str) -> Client:
        state, data = folder.client(name), run.data.clients[name]
        books = Books(state / KEPT_FOLDER)
        return Client(run.network, name, number, data, state, run.settings, run.backends, books)

    respond = run.method.operations[operation]
    stacked = {name for stack in stacks for name in stack}
    for stack in stacks:
        replies = run.method.together[respond](list(map(client, stack)), read(requests[stack[0]]))
        yield from zip(stack, replies, strict=True)
    for name, request in requests.items():
        if name not in stacked:
            yield name, respond(client(name), read(request))


def _restock(run: Run) -> None:
    """Give them the parcels that a pulled or forked run came without."""
    for client, by_round in parcels.delivered(run).items():
        inbox = run.folder.client(client) / INBOX
        for number, keys in by_round.items():
            if client in run.data.clients and not inbox.exists(parcel_name(number)):
                parcels.pack(run, keys).write(inbox, parcel_name(number))
