"""Starting each runner as users would, and watching its time and memory from outside."""

import json
import os
import site
import subprocess
import sys
import time
import venv
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from fedfill.base.allocator import HUGE_PAGES, MALLOC_OPTIONS

ROOT = Path(__file__).parents[2]
CORES = os.cpu_count() or 1
PEERS = {"pfl": "pfl==0.6.0", "flower": "flwr[simulation]==1.42.0"}
MODULES = {"pfl": "start_pfl", "flower": "with_flower", "bare": "bare"}
QUIET_FLOWER = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "DO_NOT_TRACK": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, it keeps Ray on loopback
}
# A network with nothing but loopback, which a few lines of Python switch on.
LOOPBACK_ONLY = ("unshare", "--map-root-user", "--net", sys.executable, "-c", """\
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
os.execv(sys.argv[1], sys.argv[1:])
""")  # fmt: skip


@dataclass(frozen=True)
class Trial:
    launched: float
    ends: list[float]  # of the rounds
    peak: int  # bytes, over all its processes
    accuracy: float
    weights: Path

    @property
    def start_up(self) -> float:
        """With round 1, in which some runners still warm up."""
        return self.ends[0] - self.launched

    @property
    def steady(self) -> float:
        return (self.ends[-1] - self.ends[0]) / (len(self.ends) - 1)


def run_fedfill(settings: Path, out: Path, *options: str) -> Trial:
    command = [sys.executable, "-m", "fedfill_cli", "run", "--params", str(settings)]
    launched, peak = watch([([*command, *options, "--out", str(out / "run")], {})], out)
    ends = [each.stat().st_mtime for each in sorted(out.glob("run/rounds/*/manifest.json"))]
    accuracy = json.loads((out / "run/summary.json").read_text())["accuracy"]
    return Trial(launched, ends, peak, accuracy, out / "run/model/model.safetensors")


def run_other(name: str, processes: int, work: Path, out: Path, peers: Path) -> Trial:
    python = str(install(name, peers)) if name in PEERS else sys.executable
    command = [python, "-m", f"benchmarks.speed.{MODULES[name]}"]
    shared = {"BENCH_WORK": str(work), "BENCH_OUT": str(out), "PYTHONPATH": str(ROOT)}
    shared["OMP_NUM_THREADS"] = str(CORES // processes)
    shared |= HUGE_PAGES | {variable: str(value) for variable, (_, value) in MALLOC_OPTIONS.items()}
    if name == "flower":
        # Without this file in its home, Ray asks cloud metadata addresses where it is running.
        (out / "ray_bootstrap_config.yaml").write_text("{}")
        shared |= QUIET_FLOWER | {"HOME": str(out)}
        command = [*LOOPBACK_ONLY, *command]
    if processes > 1:
        shared |= {"WORLD_SIZE": str(processes), "TORCHELASTIC_RUN_ID": "bench"}
        shared["GLOO_SOCKET_IFNAME"] = "lo"
    ranks = [(command, shared | {"RANK": str(rank)}) for rank in range(processes)]
    launched, peak = watch(ranks, out)
    found = json.loads((out / "rounds.json").read_text())
    return Trial(launched, found["ends"], peak, found["accuracy"], out / "model.safetensors")


def install(name: str, peers: Path) -> Path:
    """An environment of its own, which sees this one's PyTorch behind its own packages."""
    home = peers.resolve() / name
    packages = home / f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
    if not (packages / "base.pth").exists():
        print(f"Installing {PEERS[name]} into {home}.", flush=True)
        venv.create(home, with_pip=True, symlinks=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", PEERS[name]], check=True)
        (packages / "base.pth").write_text(site.getsitepackages()[0])
    return home / "bin/python"


def watch(commands: Sequence[tuple[list[str], dict[str, str]]], out: Path) -> tuple[float, int]:
    """When they were launched, and the peak of their summed proportional set sizes."""
    launched, peak = time.time(), 0
    with (out / "log.txt").open("w") as log, ExitStack() as stack:
        started = [
            stack.enter_context(psutil.Popen(c, env=os.environ | e, stdout=log, stderr=log))
            for c, e in commands
        ]
        while any(each.poll() is None for each in started):
            with suppress(psutil.Error):
                tree = [p for each in started for p in (each, *each.children(recursive=True))]
                peak = max(peak, sum(each.memory_full_info().pss for each in tree))
            time.sleep(1)
            if any(each.poll() for each in started):
                for each in started:
                    with suppress(psutil.Error):
                        each.kill()
    if any(each.returncode for each in started):
        raise SystemExit(f"{commands[0][0][-1]} failed:\n{(out / 'log.txt').read_text()[-3000:]}")
    return launched, peak
