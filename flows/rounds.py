"""The graph of a round, for each method."""

from collections.abc import Sequence
from typing import Any

from prefect import Flow, State, flow

from fedfill.methods import validation
from fedfill.settings import Settings
from flows.graph import Graph, Key
from tasks import client, fedmgp, fedtextgrad, server, warm_start


@flow(name="fedavg round", flow_run_name="round {number}")
def fedavg_round(folder: str, number: int) -> State[None] | None:
    graph = Graph(folder, number)
    cohort = graph.at.open()
    updates = graph.at_clients(client.train, cohort, graph.add(server.broadcast))
    return _close(graph, graph.add(server.aggregate, updates))


@flow(name="warm round", flow_run_name="round {number}")
def warm_round(folder: str, number: int) -> State[None] | None:
    graph = Graph(folder, number)
    cohort = graph.at.open()
    pool = warm_up(graph)
    model = graph.add(server.broadcast, after=[pool])
    updates = graph.at_clients(client.train, cohort, model)
    return _close(graph, graph.add(server.aggregate, updates), pool)


@flow(name="flick round", flow_run_name="round {number}")
def flick_round(folder: str, number: int) -> State[None] | None:
    graph = Graph(folder, number)
    cohort = graph.at.open()
    captioned = graph.at.run.settings.flick_captions
    updates = graph.at_clients(client.train, cohort, graph.add(server.broadcast))
    summaries = [graph.add(client.summarise, update) for update in updates if captioned]
    aggregated = graph.add(server.aggregate, updates)
    decision = graph.add(server.decide, updates)
    script = graph.add(server.prompt, decision, summaries)
    matches = graph.add(server.retrieve, decision, script)
    supply = graph.add(server.generate, script, matches)
    receipts = graph.at_clients(client.compensate, cohort, decision, supply)
    pool = graph.add(server.update_pool, decision, script, supply)
    if graph.at.run.settings.flick.fine_tune:  # else evaluation need not wait for the pictures
        aggregated = graph.add(server.fine_tune, aggregated, pool)
    return _close(graph, aggregated, pool, receipts)


@flow(name="fedmgp round", flow_run_name="round {number}")
def fedmgp_round(folder: str, number: int) -> State[None] | None:
    graph = Graph(folder, number)
    cohort = graph.at.open()
    outcome = graph.add(fedmgp.aggregate, graph.at_clients(fedmgp.train, cohort))
    counts = graph.at_clients(fedmgp.write_back, cohort, outcome)
    graph.add(server.version, after=[graph.add(fedmgp.commit, outcome, counts)])
    return graph.finish()


@flow(name="fedtextgrad round", flow_run_name="round {number}")
def fedtextgrad_round(folder: str, number: int) -> State[None] | None:
    graph = Graph(folder, number)
    cohort = graph.at.open()
    uploads = graph.at_clients(fedtextgrad.train, cohort)
    merged = graph.add(fedtextgrad.merge, uploads)
    counts = graph.at_clients(fedtextgrad.validate, graph.at.run.transport.present(), merged)
    graph.add(server.version, after=[graph.add(fedtextgrad.commit, merged, counts)])
    return graph.finish()


def round_flow(settings: Settings, number: int) -> Flow[..., State[None] | None]:
    if number == 1 and settings.warm_start.enabled:
        return warm_round
    return {
        "fedavg": fedavg_round,
        "flick": flick_round,
        "fedmgp": fedmgp_round,
        "fedtextgrad": fedtextgrad_round,
    }[settings.method]


def warm_up(graph: Graph) -> Key:
    settings, panel = graph.at.run.settings, validation.panel(graph.at)
    summaries = graph.at_clients(client.describe, panel if settings.warm_start_captions else [])
    script = graph.add(warm_start.prompt, summaries)
    supply = graph.add(warm_start.generate, script)
    warm = graph.add(warm_start.warm_up, supply)
    counts = graph.at_clients(client.validate, panel, validation.PROBE, after=[warm])
    return graph.add(warm_start.settle, script, supply, warm, counts)


def _close(
    graph: Graph, candidate: Key, pool: Key | None = None, receipts: Sequence[Any] = ()
) -> State[None] | None:
    run = graph.at.run
    if run.settings.rehearses and run.settings.rehearsal.steps:
        rehearsed = graph.add(server.rehearse, candidate)
        verdicts = graph.at_clients(client.judge, validation.panel(graph.at), rehearsed)
        candidate = graph.add(server.choose, candidate, rehearsed, verdicts)
    outcome = graph.add(server.evaluate, candidate)
    clients = run.transport.present() if validation.each_round(run) else []
    counts = graph.at_clients(client.validate, clients, after=[outcome])
    commit = graph.add(server.commit, outcome, counts, pool, after=receipts)
    graph.add(server.version, after=[commit])
    return graph.finish()
