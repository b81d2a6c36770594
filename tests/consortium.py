"""Real sites and workers on a real S3 server, each with its own keys. They run as threads."""

import threading
from contextlib import ExitStack

import torch

from fedfill.apps.site.policy import Policy
from fedfill.apps.site.site import Site
from fedfill.settings import resolve
from fedfill.storage.s3 import S3
from fedfill.storage.store import Store
from fedfill.synthesis.generators.diffusion import Diffusion
from fedfill.synthesis.generators.worker import Worker
from infra.keys import EXCHANGE, QUEUE
from tests.conftest import eventually
from tests.helpers import THREE_CLASSES, write_folders

# With this patience, a test that lacks its quorum fails soon.
# Most tests look at single replies, so theirs are plain.
MEETING = (f"sites.exchange=s3://{EXCHANGE}", "sites.patience=120", "secure.enabled=false")
OVER_SITES = (*MEETING, "data.validation_fraction=0.3", *THREE_CLASSES)

# A site that agrees to everything. A test's own policy is laid over it, section by section.
OPEN = {
    "device": "cpu",
    "least_count": 1,
    "split": {"validation": 0.3, "test": 0},
    "captions": {"send": True, "outside_services": ["workers"]},
    "secure": {"required": False, "least_partners": 1, "repeats": True},
    "sums": {"send": True},
    "markers": {"send": True, "draws": 100},
    "language_model": {"send": True},
}


def open_policy(**changes):
    merged = {k: OPEN.get(k, {}) | v if isinstance(v, dict) else v for k, v in changes.items()}
    return Policy(**OPEN | merged)


class Consortium(ExitStack):
    def __init__(self, s3, home):
        super().__init__()
        self._s3, self.home = s3, home
        for folder in (EXCHANGE, QUEUE) if s3 else ():
            Store(f"s3://{folder}").remove("")

    def store(self, party, folder):
        key, secret = self._s3.keys[party].values()
        return Store(f"s3://{folder}", S3(key=key, secret=secret, endpoint_url=self._s3.url))

    def data(self, name, digits):
        own = [entry for entry in digits if entry.domain == name]
        return write_folders(self.home / "data" / name, own)

    def site(self, name, data, /, around=None, **policy):
        """`around(respond, call, request)` can make it misbehave."""
        site = Site(name, str(data), open_policy(**policy), self.home / name)
        return self.start(site.listener(self.store(f"site-{name}", EXCHANGE)), around)

    def worker(self, name, around=None):
        worker = Worker(Diffusion(resolve(["demo"]).generator, torch.device("cpu")))
        return self.start(worker.listener(self.store("worker", QUEUE), name), around)

    def start(self, listener, around=None):
        if around:
            respond = listener.respond
            listener.respond = lambda call, request: around(respond, call, request)
        listener.box.discard("card.json")
        thread = threading.Thread(target=listener.listen, daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(listener.ended.set)
        eventually(lambda: listener.box.exists("card.json"))
        return listener

    def log(self, name):
        return (self.home / name / "sent.log").read_text()
