"""A run on a real Dask scheduler, whose workers are processes that have only S3 in common."""

import os
import subprocess
import threading
from contextlib import ExitStack

import pytest
from distributed import Client

from fedfill import InputError
from fedfill.runs.run_folder import RunFolder
from infra.parts import free_port
from tests.conftest import eventually
from tests.helpers import weights_of

WORK = ("flick.retrieve=false", "history.enabled=false", "clients.per_round=4", "threads=1")


@pytest.fixture
def cluster(s3, prefect_api, tmp_path):
    address, workers = f"tcp://127.0.0.1:{free_port()}", {}
    with ExitStack() as stack:

        def start(name, *arguments):
            (home := tmp_path / name).mkdir()
            own = os.environ | {"HOME": str(home), "TMPDIR": str(home), "PREFECT_HOME": str(home)}
            command = ["dask", *arguments, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            process = subprocess.Popen(command, cwd=home, env=own, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        start("scheduler", "scheduler", "--host", address)
        for name in ("first", "second"):
            options = ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--name", name]
            workers[name] = start(name, "worker", address, *options)
        client = stack.enter_context(Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(2, 120)
        yield client, workers


def test_a_cluster_that_loses_a_worker_ends_with_the_bytes_of_a_local_run(
    cluster, s3, train, digits_file, tmp_path
):
    (client, workers), out, killed = cluster, "s3://pools/on-dask", []
    local = train(tmp_path / "local", *WORK)
    s3.files.put_file(str(digits_file), "pools/digits.parquet")

    def kill_a_busy_worker():
        eventually(lambda: s3.files.exists("pools/on-dask/rounds/0001/manifest.json"), 400)
        while not killed and not s3.files.exists("pools/on-dask/summary.json"):
            busy = client.run_on_scheduler(
                lambda dask_scheduler: [
                    w.name for w in dask_scheduler.workers.values() if w.processing
                ]
            )
            for name in busy[:1]:
                workers[name].kill()
                killed.append(name)

    (killer := threading.Thread(target=kill_a_busy_worker, daemon=True)).start()
    remote = [f"dask.address={client.scheduler.address}", "data.train=s3://pools/digits.parquet"]
    loaded = []
    summary = train(out, *WORK, *remote, tamper=lambda run: loaded.append(run.backends.generator))
    killer.join()
    assert (len(killed), len(client.nthreads())) == (1, 1)
    assert RunFolder(out).read("model/model.safetensors") == weights_of(tmp_path / "local")
    assert summary["images_generated"] == local["images_generated"] > 0
    assert not hasattr(loaded[0], "pipeline")


def test_a_cluster_needs_the_run_folder_on_s3(train, tmp_path):
    with pytest.raises(InputError, match="must be on S3"):
        train(tmp_path, f"dask.address=tcp://127.0.0.1:{free_port()}")
