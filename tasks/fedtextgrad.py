"""FedTextGrad's steps."""

from fedfill.federation.round import Mail, Round
from fedfill.methods.fedtextgrad import steps
from tasks.step import joined, step


@step(name="criticise and rewrite")
def train(at: Round, clients: list[str]) -> Mail:
    return steps.ask_to_train(at, clients)


@step(name="merge")
def merge(at: Round, uploads: list[Mail]) -> str:
    return steps.merge(at, joined(uploads))


@step(name="validate")
def validate(at: Round, clients: list[str], merged: str) -> Mail:
    return steps.ask_to_validate(at, clients, merged)


@step(name="commit")
def commit(at: Round, merged: str, counts: list[Mail]) -> None:
    steps.commit(at, merged, joined(counts))
