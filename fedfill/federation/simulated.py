"""Clients that live in the coordinator's own process."""

from collections.abc import Mapping

from fedfill.data.holdings import Holdings
from fedfill.federation import parcels
from fedfill.federation.client import Client, client_threads
from fedfill.federation.inbox import INBOX, parcel_name
from fedfill.federation.round import Mail, Round
from fedfill.federation.run import Run
from fedfill.privacy.books import Books
from fedfill.storage.run_folder import KEPT_FOLDER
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
        for name, request in requests.items():
            client = Client(
                name=name,
                round=at.number,
                data=run.data.clients[name],
                state=run.folder.client(name),
                settings=run.settings,
                network=run.network,
                backends=run.backends,
                books=Books(run.folder.client(name) / KEPT_FOLDER),
            )
            with at.step(operation, client_threads(run.settings)):
                reply = run.method.operations[operation](client, at.read(request))
                replies[name] = at.post(f"{operation}/{slug(name)}", reply)
        return replies

    def present(self) -> list[str]:
        return self._names

    def news(self) -> dict[str, Holdings]:
        news, self._news = self._news, {}
        return news


def _restock(run: Run) -> None:
    """Give them the parcels that a pulled or forked run came without."""
    for client, by_round in parcels.delivered(run).items():
        inbox = run.folder.client(client) / INBOX
        for number, keys in by_round.items():
            if client in run.data.clients and not inbox.exists(parcel_name(number)):
                parcels.pack(run, keys).write(inbox, parcel_name(number))
