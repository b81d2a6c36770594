"""The graph of HPFL's steps."""

from typing import Any

from prefect import State, flow

from fedfill.methods import validation
from flows.graph import Graph
from tasks import plug_ins


@flow(name="plug-ins", flow_run_name="plug-ins after round {number}", persist_result=False)
def plug_in_flow(folder: str, number: int) -> State[None] | dict[str, Any]:
    """Returns entries for summary.json."""
    graph = Graph(folder, number)
    try:
        clients = graph.at.run.transport.gather(graph.at)
        roster = graph.add(plug_ins.offer_backbone)
        store = graph.add(plug_ins.stock, roster, graph.at_clients(plug_ins.plug, clients, roster))
        choices = graph.at_clients(plug_ins.select, validation.panel(graph.at), after=[store])
        counts = [graph.add(plug_ins.try_out, choice) for choice in choices]
        figures = graph.add(plug_ins.score, roster, choices, counts, after=[store])
        return graph.finish() or figures.result()
    finally:
        graph.at.clear()
