"""Real parts that the whole suite shares: one Prefect server and a little real handwriting."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from types import SimpleNamespace

import httpx
import pytest
from hypothesis import settings

from flows.connection import QUIET
from infra.keys import IDENTITIES_FILE, make_keys
from infra.parts import SeaweedFs, free_port
from tests.helpers import HOSTILE, MARKED, SITES, answering, mark, program

# Prefect reads these when it is imported, which the test modules do.
PREFECT_PORT = free_port()
RUNNING_PREFECT = os.environ.get("FEDFILL_TEST_PREFECT")  # an API's address; it saves a start
PREFECT_HOME = tempfile.TemporaryDirectory(prefix="fedfill-tests-")
os.environ |= QUIET | {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DVC_NO_ANALYTICS": "1",
    "FEDFILL_CACHE": f"{PREFECT_HOME.name}/cache",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OMP_WAIT_POLICY": "PASSIVE",  # threads that spin would starve the other test process
    "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],  # noqa: PTH120
    "PREFECT_API_URL": RUNNING_PREFECT or f"http://127.0.0.1:{PREFECT_PORT}/api",
    "PREFECT_HOME": PREFECT_HOME.name,
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
for name in (
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    "PREFECT_API_KEY",
    "PREFECT_PROFILE",
    "FEDFILL_TRUSTED_HOSTS",
):
    os.environ.pop(name, None)

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def eventually(condition, seconds=120):
    """Wait until `condition` returns something true, and return that."""
    deadline, pause = time.monotonic() + seconds, 0.05
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause := min(1.1 * pause, 0.5))  # polling must not starve what it waits for
    return found


@contextmanager
def serving(command, health_url):
    def healthy():
        assert process.poll() is None, f"{command[0]} ended"
        try:
            return httpx.get(health_url).is_success
        except httpx.TransportError:
            return False

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, process_group=0, **quiet) as process:
        try:
            eventually(healthy, 180)
            yield
        finally:
            with suppress(ProcessLookupError):  # with any workers that it has started
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(autouse=True)
def own_state_folder(tmp_path_factory, monkeypatch):
    """No test sees the privacy budget that another has spent, or touches the user's."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(scope="session")
def prefect_api():
    url = os.environ["PREFECT_API_URL"]
    command = ["prefect", "server", "start", "--host", "127.0.0.1"]
    command += ["--port", str(PREFECT_PORT)]
    with nullcontext() if RUNNING_PREFECT else serving(command, f"{url}/health"):
        yield url
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        EventsWorker.drain_all()
        APILogWorker.drain_all()


def few_digits(**colours):
    """Twelve real digits of each of three classes, from each domain."""
    from fedfill.modalities.image.digits import COLOURS, handwritten_digits

    seen, chosen = Counter(), []
    for entry in handwritten_digits(COLOURS | colours):
        seen[entry.label, entry.domain] += 1
        if entry.label in ("zero", "one", "seven") and seen[entry.label, entry.domain] <= 12:
            chosen.append(entry)
    return chosen


@pytest.fixture(scope="session")
def digits():
    return few_digits()


@pytest.fixture(scope="session")
def digits_file(digits, tmp_path_factory):
    from fedfill.data.parquet import write_parquet
    from fedfill.modalities.registry import IMAGE

    path = tmp_path_factory.mktemp("data") / "digits.parquet"
    write_parquet(digits, path, IMAGE)
    return path


@pytest.fixture(scope="session")
def small(digits_file):
    """Assignments that shrink the demo to a few seconds."""
    return [
        f"data.train={digits_file}",
        "device=cpu",
        "rounds=2",
        "subflows=false",
        "tasks=false",
        "clients.count=8",
        "clients.per_round=3",
        "training.epochs=1",
        "flick.images_per_class=2",
        "flick.pool_per_class=3",
        "flick.retrieval_threshold=0.8",
        "prompts.writer=template",
        "generator.steps=4",
        "warm_start.images=30",
        "warm_start.steps=40",
        "rehearsal.steps=3",
        "sharing.captions=true",
        "sharing.names=true",
    ]


@pytest.fixture(scope="session")
def train(prefect_api, small):
    """Run the real flow in this process, and return the run's summary."""

    from fedfill.engine.admission import open_run
    from fedfill.settings import resolve
    from flows.run import execute

    def train(out, *assignments, recipe="flick", set_aside=False, tamper=lambda run: None):
        chosen = resolve(["demo", *recipe.split()], assignments=[*small, *assignments])
        with open_run(chosen, out, set_aside) as run:
            tamper(run)
            return execute(run)

    return train


@pytest.fixture(scope="session")
def flick_run(train, tmp_path_factory):
    """A finished run in which every model is real. Tests must not change it."""
    out = tmp_path_factory.mktemp("runs") / "flick"
    train(out, "rounds=3", "subflows=true", "tasks=auto", "prompts.writer=transformers")
    return out


@pytest.fixture
def fedfill(monkeypatch, capsys):
    """Call the command in this process; return its exit status, output and diagnostics."""
    import logging

    from fedfill_cli.main import main

    for attribute in ("handlers", "propagate"):  # the command changes them; have them put back
        logger = logging.getLogger("fedfill")
        monkeypatch.setattr(logger, attribute, getattr(logger, attribute))

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["fedfill", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def marked_run(train, tmp_path_factory):
    """A real run in which each caption ends in hostile text and a mark of its client."""
    from fedfill.methods.flick.client import SUMMARISE

    def marking(client, request):
        reply = SUMMARISE.answer(client, request)
        return reply.but(captions=[f"{t} {HOSTILE} {mark(client.name)}" for t in reply.captions])

    train(
        out := tmp_path_factory.mktemp("runs") / "marked",
        *MARKED,
        tamper=answering(summarise=marking),
    )
    return out


@pytest.fixture
def always_weak(monkeypatch):
    """Every client wants every class in every round, however well it does on the pool."""
    from fedfill.methods.flick import rules

    weak_clients = rules.weak_clients
    monkeypatch.setattr(rules, "weak_clients", lambda *given: weak_clients(*given[:2], 2))


@pytest.fixture
def embedded(monkeypatch):
    """How many samples go through a network for their features, call by call."""
    from fedfill.training.classifier import Classifier

    sizes, embed = [], Classifier._embedded

    def counted(classifier, pixels, rows):
        sizes.append(len(rows))
        return embed(classifier, pixels, rows)

    monkeypatch.setattr(Classifier, "_embedded", counted)
    return sizes


@pytest.fixture
def copy_of(tmp_path):
    """Copy a shared run, so that a test may change it."""
    return lambda run, name="run": shutil.copytree(run, tmp_path / name)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """A real SeaweedFS server with a consortium's keys. The environment has an admin's."""
    import s3fs

    home, key, secret = tmp_path_factory.mktemp("seaweed"), "tester", secrets.token_hex()
    keys, file = (
        make_keys(home, [*SITES, *(f"client-0{n}" for n in range(4))]),
        home / IDENTITIES_FILE,
    )
    admin = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}]}
    identities = [*json.loads(file.read_text())["identities"], admin | {"actions": ["Admin"]}]
    file.write_text(json.dumps({"identities": identities}))
    program("weed")
    server = SeaweedFs(home, file)
    with ExitStack() as stack:
        server.start()
        stack.callback(server.kill)
        server.wait()
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("AWS_ACCESS_KEY_ID", key)
        patch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        patch.setenv("AWS_ENDPOINT_URL", server.url)
        files = s3fs.S3FileSystem(endpoint_url=server.url, use_listings_cache=False)
        files.mkdir("pools")
        files.pipe("pools/ready", b"yes")
        yield SimpleNamespace(url=server.url, files=files, keys=keys, server=server)


@pytest.fixture
def consortium(s3, tmp_path):
    from tests.consortium import Consortium

    with Consortium(s3, tmp_path) as members:
        yield members
