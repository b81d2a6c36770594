"""FedMGP's steps."""

from fedfill.federation.round import Mail, Round
from fedfill.methods.fedmgp import steps
from tasks.step import joined, step


@step(name="train and select")
def train(at: Round, clients: list[str]) -> Mail:
    return steps.ask_to_train(at, clients)


@step(name="aggregate slots")
def aggregate(at: Round, updates: list[Mail]) -> str:
    return steps.aggregate(at, joined(updates))


@step(name="write back")
def write_back(at: Round, clients: list[str], outcome: str) -> Mail:
    return steps.write_back(at, clients, outcome)


@step(name="commit")
def commit(at: Round, outcome: str, counts: list[Mail]) -> None:
    steps.commit(at, outcome, joined(counts))
