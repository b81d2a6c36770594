"""Spreading a run's simulated clients and its drawing over a Dask cluster."""

import logging
import secrets
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

from prefect import Task

from fedfill.base import hosts
from fedfill.base.errors import InputError
from fedfill.engine.dask_worker import RunOnCluster
from fedfill.engine.run import Run
from fedfill.engine.transports.cluster import ClientsOnCluster, ClusterCall, ClusterGenerator
from fedfill.synthesis.generators.drawing import Drawing, Order, Origin
from tasks import cluster

CONNECT_SECONDS = 30
WORKER_SECONDS = 600

logger = logging.getLogger("fedfill")


class DaskCluster:
    def __init__(self, run: Run, client: Any) -> None:
        self._client, self._cancellation = client, run.cancellation
        self._context = copy_context()  # the flow's, as Dask would copy a task's job and its run
        data, apart_from = run.data, tuple(run.start.apart_from.items())
        self._opened = RunOnCluster(
            run.folder.url, secrets.token_hex(), data.fingerprint, data.classes, apart_from
        )
        self.size = len(client.nthreads())

    def answer(self, call: ClusterCall) -> dict[str, str]:
        return self._result(self._submit(cluster.answer, call))

    def draw(self, origin: Origin, orders: Sequence[Order]) -> list[Drawing]:
        return self._result(self._submit(cluster.draw, origin, list(orders)))

    def _submit(self, task: Task[..., Any], *inputs: Any) -> Any:
        return self._context.copy().run(
            self._client.submit, task, self._opened, *inputs, pure=False
        )

    def _result(self, future: Any) -> Any:
        """If its worker dies, the scheduler gives the task to another."""
        from distributed import KilledWorker

        ended = threading.Event()
        future.add_done_callback(lambda _: ended.set())
        while not ended.wait(1):
            self._cancellation.check()
        try:
            return future.result()
        except (KilledWorker, CancelledError) as error:
            advice = "Finished rounds are kept, and the same command goes on."
            raise InputError(f"The Dask cluster lost a task. {advice}", repr(error)) from None


@contextmanager
def spread(run: Run) -> Iterator[None]:
    """Inside a flow. Without a scheduler's address it does nothing."""
    if not (address := run.settings.dask.address):
        yield
        return
    try:
        from prefect_dask.client import PrefectDaskClient
    except ImportError:
        raise InputError(
            "dask.address needs Dask. In fedfill's repository: pip install '.[dask]'"
        ) from None
    hosts.announce("The Dask scheduler", address)
    try:
        client = PrefectDaskClient(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}.", str(error)) from None
    with client:
        logger.info("Waiting for a worker at %s.", address)
        try:
            client.wait_for_workers(1, WORKER_SECONDS)
        except TimeoutError:
            raise InputError(f"The Dask scheduler at {address} has no worker.") from None
        remote = DaskCluster(run, client)
        if isinstance(run.transport, ClientsOnCluster):
            run.transport.cluster = remote
        if run.settings.generates and isinstance(
            generator := run.backends.generator, ClusterGenerator
        ):
            generator.cluster, generator.concurrency = remote, remote.size
        yield
