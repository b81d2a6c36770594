"""`fedfill serve`, one step at a time, on a real Prefect server."""

from prefect.client.orchestration import get_client

from fedfill.engine import loading
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import resolve
from flows import serving
from flows.scheduled import Served
from tests.helpers import answering


def answer_with(monkeypatch, **answers):
    """In the scheduled runs that follow, simulated clients answer by these functions."""
    load = loading.load

    def tampered(settings):
        answering(**answers)(loaded := load(settings))
        return loaded

    monkeypatch.setattr(loading, "load", tampered)


class Service:
    def __init__(self, out, presets, assignments):
        self.served = Served(resolve(["demo", *presets], assignments=assignments), RunFolder(out))
        self.deployments = serving.register(self.served, out.parent.name, None)
        self.train, self.roll_back, self.undo = self.deployments

    def queue(self, deployment, **parameters):
        with get_client(sync_client=True) as client:
            return client.create_flow_run_from_deployment(deployment, parameters=parameters).id

    def state(self, flow_run):
        with get_client(sync_client=True) as client:
            return client.read_flow_run(flow_run).state

    def run(self, **choices):
        needed = {"rounds": 1, "sites_per_round": 3, "metric": "accuracy", "floor": 0}
        flow_run = self.queue(self.train, choices=needed | choices)
        assert serving.run_next(self.served, self.deployments)
        return self.state(flow_run)
