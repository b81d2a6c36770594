"""The graph of a round, for each method."""

from collections.abc import Iterable
from typing import Any

from prefect import flow
from prefect.futures import PrefectFuture, wait

from fedfill.federation.round import Round
from tasks import client, server

MAX_CLIENT_TASKS = 16


@flow(name="fedavg round", flow_run_name="round {number}")
def fedavg_round(folder: str, number: int) -> None:
    at = Round(folder, number)
    groups = _groups(at)
    model = server.broadcast.submit(at)
    updates = [client.train.submit(at, group, model) for group in groups]
    aggregated = server.aggregate.submit(at, updates)
    outcome = server.evaluate.submit(at, aggregated)
    commit = server.commit.submit(at, outcome)
    version = server.version.submit(at, wait_for=[commit])
    _finish([model, *updates, aggregated, outcome, commit, version])


@flow(name="flick round", flow_run_name="round {number}")
def flick_round(folder: str, number: int) -> None:
    at = Round(folder, number)
    groups = _groups(at)
    model = server.broadcast.submit(at)
    updates = [client.train.submit(at, group, model) for group in groups]
    summaries = [client.summarise.submit(at, update) for update in updates]
    aggregated = server.aggregate.submit(at, updates)
    decision = server.decide.submit(at, updates)
    script = server.prompt.submit(at, decision, summaries)
    matches = server.retrieve.submit(at, decision, script)
    supply = server.generate.submit(at, script, matches)
    receipts = [client.compensate.submit(at, group, decision, supply) for group in groups]
    pool = server.update_pool.submit(at, decision, script, supply)
    tuned = server.fine_tune.submit(at, aggregated, pool)
    outcome = server.evaluate.submit(at, tuned)
    commit = server.commit.submit(at, outcome, pool, wait_for=receipts)
    version = server.version.submit(at, wait_for=[commit])
    synthesis = [decision, script, matches, supply, *receipts, pool]
    _finish([model, *updates, *summaries, aggregated, *synthesis, tuned, outcome, commit, version])


ROUND_FLOWS = {"fedavg": fedavg_round, "flick": flick_round}


def _groups(at: Round) -> list[list[str]]:
    """One client per task in a small cohort, and several in a large one."""
    cohort = at.open()
    count = min(len(cohort), max(MAX_CLIENT_TASKS, at.run.settings.workers))
    return [cohort[start::count] for start in range(count)]


def _finish(futures: Iterable[PrefectFuture[Any]]) -> None:
    """Wait for every task, then raise the first failure rather than one that follows from it."""
    futures = list(futures)
    wait(futures)
    for future in futures:
        future.result()
