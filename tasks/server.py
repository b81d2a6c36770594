"""Steps that run at the coordinator."""

from fedfill.federation import summary
from fedfill.federation.round import Mail, Round
from fedfill.methods import fedavg, rehearsal
from fedfill.methods.flick import steps
from fedfill.methods.generation.records import Update
from fedfill.storage.records import PoolChange
from tasks.step import joined, step


@step(name="broadcast")
def broadcast(at: Round) -> str:
    return fedavg.broadcast(at)


@step(name="aggregate")
def aggregate(at: Round, updates: list[Mail]) -> str:
    return fedavg.aggregate(at, joined(updates))


@step(name="decide")
def decide(at: Round, updates: list[Mail]) -> str:
    return steps.decide(at, joined(updates))


@step(name="prompt")
def prompt(at: Round, decision: str, summaries: list[Mail]) -> str:
    return steps.write_prompts(at, decision, joined(summaries))


@step(name="retrieve")
def retrieve(at: Round, decision: str, script: str) -> str:
    return steps.retrieve(at, decision, script)


@step(name="generate")
def generate(at: Round, script: str, matches: str) -> str:
    return steps.generate(at, script, matches)


@step(name="update pool")
def update_pool(at: Round, decision: str, script: str, supply: str) -> str:
    return steps.update_pool(at, decision, script, supply)


@step(name="fine-tune")
def fine_tune(at: Round, candidate: str, update: str) -> str:
    return steps.fine_tune(at, candidate, update)


@step(name="rehearse")
def rehearse(at: Round, candidate: str) -> str | None:
    return rehearsal.rehearse(at, candidate)


@step(name="choose")
def choose(at: Round, candidate: str, rehearsed: str | None, counts: list[Mail]) -> str:
    return rehearsal.choose(at, candidate, rehearsed, joined(counts))


@step(name="evaluate")
def evaluate(at: Round, candidate: str) -> str:
    return fedavg.evaluate(at, candidate)


@step(name="commit")
def commit(at: Round, outcome: str, counts: list[Mail], update: str | None = None) -> None:
    validated = fedavg.with_validation(at, outcome, joined(counts))
    if update is None:
        at.commit(validated, PoolChange(), {})
    else:
        done = at.load(update, Update)
        at.commit(validated, done.change, done.details.model_dump())


@step(name="version")
def version(at: Round) -> None:
    summary.version_round(at.run)
