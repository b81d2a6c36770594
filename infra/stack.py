"""A whole consortium on loopback: Prefect, S3, a generator worker and the sites."""

import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fedfill.base.errors import InputError
from fedfill.engine.transports.protocol import WORKERS
from fedfill.runs.run_folder import RunFolder
from fedfill.storage.s3 import S3
from fedfill_cli import terminal
from infra.keys import EXCHANGE, IDENTITIES_FILE, QUEUE, Environment, make_keys, make_passwords
from infra.parts import Part, PrefectServer, SeaweedFs

DEMO_PARAMS = Path(__file__).with_name("demo.yaml")
DEMO_POLICY = Path(__file__).with_name("site.yaml")
FEDFILL = [sys.executable, "-m", "fedfill_cli"]


class Stack:
    def __init__(
        self, home: Path, assignments: Sequence[str] = (), as_simulated: bool = False
    ) -> None:
        """The data, keys, logs and all parts' state live in `home`.

        With `as_simulated` the sites split their data as the simulation does, and withhold nothing.
        Their sums are then plain, as a secure one would go on without a site that restarts.
        """
        self.home, data = home.resolve(), home.resolve() / "data"
        self.simulated = ["--preset", "demo", "--params", str(DEMO_PARAMS), *_options(assignments)]
        if not (data / "test.parquet").exists():
            subprocess.run([*FEDFILL, "site-data", str(data), *self.simulated], check=True)
        names = sorted(path.name for path in (data / "sites").iterdir())
        places = [f"sites.exchange=s3://{EXCHANGE}", f"generator.queue=s3://{QUEUE}"]
        places += ["secure.enabled=false"] * as_simulated
        self.real = [*self.simulated, *_options([*places, f"data.test={data / 'test.parquet'}"])]

        self._policy = ["--policy", str(data / "site.yaml" if as_simulated else DEMO_POLICY)]
        if as_simulated:
            self._policy += _options([f"captions.outside_services=[{WORKERS}]"])

        secrets = self.home / "secrets"
        self.s3 = SeaweedFs(self.home, secrets / IDENTITIES_FILE)
        self._keys = make_keys(secrets, names, self.s3.url)
        self.prefect = PrefectServer(self.home, make_passwords(secrets)["PREFECT_PASSWORD"])
        self.worker = self._part("worker", ["worker", *self.real])
        self.sites = [self._site(name, data / "sites" / name) for name in names]
        self._coordinators: list[Part] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        peers = [self.worker, *self.sites]
        try:
            self.s3.start()
            self.prefect.start()
            self.s3.wait()
            for peer in peers:
                peer.start()
            self.prefect.wait()
            yield
        finally:
            for part in (*self._coordinators, *peers, self.prefect, self.s3):
                part.kill()

    def coordinator(self, *arguments: str) -> Part:
        """It alone knows Prefect's password."""
        part = self._part("coordinator", [*arguments, *self.real])
        part.environment |= self.prefect.access
        self._coordinators.append(part)
        return part

    def folder(self, url: str) -> RunFolder:
        key, secret = self._keys["coordinator"].values()
        return RunFolder(url, S3(key=key, secret=secret, endpoint_url=self.s3.url))

    def _site(self, name: str, data: Path) -> Part:
        home = self.home / f"site-{name}"
        part = self._part(home.name, ["site", "--name", name, "--data", str(data)])
        part.command += ["--exchange", f"s3://{EXCHANGE}", "--home", str(home), *self._policy]
        part.environment["XDG_STATE_HOME"] = str(home / "state")  # a demo's, so not the user's
        return part

    def _part(self, party: str, arguments: list[str]) -> Part:
        environment: Environment = self._keys[party] | {"AWS_ENDPOINT_URL": self.s3.url}
        return Part(party, [*FEDFILL, *arguments], environment, self.home / f"{party}.log")


@contextmanager
def as_command() -> Iterator[None]:
    """End with a message rather than a traceback, and stop all parts on SIGTERM too."""
    terminal.set_up()
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        yield
    except InputError as error:
        terminal.complain(str(error), error.detail)
        sys.exit(2)


def _options(assignments: Sequence[str]) -> list[str]:
    return [part for assignment in assignments for part in ("--set", assignment)]
