"""Clients that live in the coordinator's own process."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from fedfill.data.holdings import ClientData, Holdings
from fedfill.engine import deliveries
from fedfill.engine.client import Client, ClientOp, Limits, Reply, Request
from fedfill.engine.inbox import INBOX, delivery_file, drop_unusable, keep
from fedfill.engine.run import Due, Loaded, Opened, Stacks
from fedfill.runs.privacy.budget import PrivacyBudget
from fedfill.runs.run_folder import KEPT_FOLDER, RunFolder


class SimulatedClients:
    def __init__(self, run: Opened) -> None:
        self._run = run
        self._names: list[str] = []
        self._news: dict[str, Holdings] = {}

    def gather(self, number: int) -> list[str]:
        if not self._names:
            run, known = self._run, self._run.folder.holdings()
            self._names = list(run.data.clients)
            self._news = {n: own for n, own in run.data.holdings().items() if own != known.get(n)}
            self._restock()
        return self._names

    def call(
        self,
        number: int,
        op: ClientOp[Request, Reply],
        requests: Mapping[str, Request],
        shared: bool,
        stacks: Stacks,
    ) -> Iterator[tuple[str, Reply]]:
        return answers(self._run, self._run.folder, number, op, requests, stacks)

    def give_back(self, due: Due) -> None:
        for client in due.keys() & set(self._names):
            for number, keys in due[client].items():
                inbox = self._run.folder.client(client) / INBOX
                keep(inbox, number, deliveries.pack(self._run, keys))

    def present(self) -> list[str]:
        return self._names

    def quorum(self, of_all: bool = False) -> int:
        return self._run.settings.clients.quorum or 1

    def news(self) -> dict[str, Holdings]:
        news, self._news = self._news, {}
        return news

    def has_other_data(self) -> bool:
        return False

    def consents(self) -> list[str]:
        return []

    def _restock(self) -> None:
        """Give them the images that a pulled or forked run came without, or for other classes."""
        for client, by_round in deliveries.delivered(run := self._run).items():
            drop_unusable(inbox := run.folder.client(client) / INBOX, run.data.classes.names)
            for number, keys in by_round.items():
                if client in run.data.clients and not inbox.exists(delivery_file(number)):
                    keep(inbox, number, deliveries.pack(run, keys))


def answers(
    run: Loaded,
    folder: RunFolder,
    number: int,
    op: ClientOp[Request, Reply],
    requests: Mapping[str, Request],
    stacks: Stacks,
) -> Iterator[tuple[str, Reply]]:
    """Each client's reply. Those in a stack have the same request, and answer it together."""

    def client(name: str) -> Client:
        state, data = folder.client(name), run.data.clients[name]
        budget = PrivacyBudget(state / KEPT_FOLDER)
        own = Client(name, number, data, state, run.settings, run.network, run.backends, budget)
        own = replace(own, member=run.members[name])
        if not run.settings.privacy.weights_epsilon:
            return own
        # As a site would, or the run would claim an ε that exact counts had steered past.
        return replace(
            own,
            data=ClientData(data.train, data.validation[np.arange(0)]),
            held_back=(data.validation, None),
            limits=Limits(scores=False, pooled_scores=False),
        )

    own: ClientOp[Request, Reply] = run.operations[op.name]  # as a site would look it up
    stacked = {name for stack in stacks for name in stack}
    for stack in stacks:
        assert own.together
        replies = own.together(list(map(client, stack)), requests[stack[0]])
        yield from zip(stack, replies, strict=True)
    for name, request in requests.items():
        if name not in stacked:
            yield name, own.answer(client(name), request)
