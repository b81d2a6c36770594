"""The processes of a deployment, on this machine's loopback."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from fedfill.base.errors import InputError
from infra.keys import BUCKET, Environment

START_SECONDS = 300
LOG_LINES = 8


@dataclass
class Part:
    name: str
    command: list[str]
    environment: Environment
    log: Path | None  # None leaves its output on the terminal
    process: subprocess.Popen[bytes] | None = field(default=None, init=False)

    def start(self) -> None:
        own = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "PREFECT_"))}
        own["OMP_WAIT_POLICY"] = "PASSIVE"  # a thread that spins would starve the other parts
        with Path(self.log or os.devnull).open("ab") as log:
            output = log if self.log else None
            self.process = subprocess.Popen(
                self.command,
                env=own | self.environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def kill(self) -> None:
        if self.process and self.running():
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def wait_until(self, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.running() and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if ready():
                    return
            time.sleep(0.2)
        raise self.failure(f"{self.name} did not start.")

    def failure(self, what: str) -> InputError:
        """With the end of its log, which on a CI machine nobody can open afterwards."""
        lines = self.log.read_text(errors="replace").splitlines() if self.log else []
        return InputError("\n".join([f"{what} See {self.log}, which ends:", *lines[-LOG_LINES:]]))


def _direct(method: str, url: str) -> httpx.Response:
    return httpx.request(method, url, trust_env=False)  # a proxy has another loopback


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class SeaweedFs(Part):
    def __init__(self, home: Path, identities: Path) -> None:
        if shutil.which("weed") is None:
            raise InputError(
                "SeaweedFS is not on the PATH. Install it, for instance with"
                " `conda install -c conda-forge seaweedfs` or `brew install seaweedfs`."
            )
        (data := home / "seaweedfs").mkdir(parents=True, exist_ok=True)
        ports = {part: free_port() for part in ("master", "volume", "filer", "s3")}
        command = ["weed", "server", f"-dir={data}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=100"]
        command += ["-master.electionTimeout=1s", "-master.resumeState=false"]
        command += ["-s3", f"-s3.config={identities}", "-s3.port.iceberg=0"]
        for part, port in ports.items():
            command += [f"-{part}.port={port}", f"-{part}.port.grpc={free_port()}"]
        super().__init__("s3", command, {}, home / "s3.log")
        self.url = f"http://127.0.0.1:{ports['s3']}"
        self._filer = f"http://127.0.0.1:{ports['filer']}"

    def wait(self) -> None:
        self.wait_until(lambda: _direct("GET", f"{self.url}/healthz").is_success)
        # A bucket is a folder of the filer, which saves us an administrator's key.
        self.wait_until(
            lambda: _direct("POST", f"{self._filer}/buckets/{BUCKET}/").status_code < 500
        )


class PrefectServer(Part):
    def __init__(self, home: Path, password: str) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.access = {
            "PREFECT_API_URL": f"{self.url}/api",
            "PREFECT_API_AUTH_STRING": f"fedfill:{password}",
            "PREFECT_HOME": str(home / "prefect"),
        }
        environment = self.access | {
            "DO_NOT_TRACK": "1",
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_API_AUTH_STRING": f"fedfill:{password}",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        }
        command = ["prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
        super().__init__("prefect", command, environment, home / "prefect.log")

    def wait(self) -> None:
        self.wait_until(lambda: _direct("GET", f"{self.url}/api/health").is_success)
