"""Kill random parts of a running consortium, and check that the run does not notice in the end."""

import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import typer

from fedfill.base.errors import InputError, bullets
from fedfill.runs.history.repository import History, tag
from fedfill.runs.pool.samples import read_table
from fedfill.runs.run_folder import MODEL_FOLDER, WEIGHTS_FILE, RunFolder
from infra.keys import BUCKET
from infra.parts import Part
from infra.stack import FEDFILL, Stack, as_command

OUT = f"s3://{BUCKET}/runs/faults"
KINDS = ("site", "worker", "coordinator", "prefect", "s3")
LONGEST_DELAY = 3  # seconds from a round's start, or from the kill before
STUCK_SECONDS = 600


@dataclass(frozen=True)
class Kill:
    round: int
    delay: float
    kind: str
    site: int


def plan(kills: int, rounds: int, seed: int) -> Iterator[Kill]:
    """Every kind of part gets its turn. The last round is spared, so that no kill comes late."""
    chance, waiting = random.Random(seed), list[str]()
    for number in sorted(chance.randrange(1, rounds) for _ in range(kills)):
        waiting = waiting or chance.sample(KINDS, len(KINDS))
        yield Kill(number, chance.uniform(0, LONGEST_DELAY), waiting.pop(), chance.randrange(1000))


def run_with_kills(stack: Stack, kills: list[Kill]) -> RunFolder:
    """Each victim gets SIGKILL and is started again, as a supervisor would."""
    folder, coordinator = stack.folder(OUT), stack.coordinator("run", "--out", OUT)
    coordinator.start()
    parts = {"worker": stack.worker, "prefect": stack.prefect, "s3": stack.s3}
    for count, kill in enumerate(kills, start=1):
        _await_round(folder, kill.round, coordinator)
        time.sleep(kill.delay)
        site = stack.sites[kill.site % len(stack.sites)]
        victim = (parts | {"coordinator": coordinator, "site": site})[kill.kind]
        if not coordinator.running():
            raise coordinator.failure(f"The run ended before kill {count}.")
        print(f"Kill {count}, in round {folder.rounds_done() + 1}: {victim.name}", flush=True)
        victim.kill()
        victim.start()
    if coordinator.process and coordinator.process.wait(STUCK_SECONDS):
        raise coordinator.failure("The run failed.")
    return folder


def damage(folder: RunFolder, simulation: RunFolder) -> list[str]:
    """How the run differs from an unbroken simulation of it."""
    found, tags = [], History(folder).tags()
    if folder.rounds_done() != simulation.rounds_done():
        found.append(f"it has {folder.rounds_done()} rounds")
    for real, simulated in zip(folder.manifests(), simulation.manifests(), strict=False):
        same = {"cohort", "excluded", "skipped", "accuracy", "pool"}
        if real.model_dump(include=same) != simulated.model_dump(include=same):
            found.append(f"round {real.round} went otherwise")
        elif real.pool.added and read_table(folder, real.round) != read_table(
            simulation, real.round
        ):
            found.append(f"round {real.round} has other images")
        if tag(real.round) not in tags:
            found.append(f"round {real.round} is not in the history")
    if len({(each / MODEL_FOLDER).read(WEIGHTS_FILE) for each in (folder, simulation)}) > 1:
        found.append("the model differs")
    return found


def _await_round(folder: RunFolder, number: int, coordinator: Part) -> None:
    deadline = time.monotonic() + STUCK_SECONDS
    while not any(folder.round(n).files() for n in (number, number + 1)):
        if not coordinator.running() or time.monotonic() > deadline:
            raise coordinator.failure(f"The run did not reach round {number}.")
        time.sleep(0.5)


def main(kills: int = 20, rounds: int = 12, seed: int = 0) -> None:
    Path("runs").mkdir(exist_ok=True)
    with as_command():
        home = Path(tempfile.mkdtemp(prefix="faults-", dir="runs"))
        stack = Stack(home, [f"rounds={rounds}"], as_simulated=True)
        simulation = stack.home / "simulation"
        subprocess.run([*FEDFILL, "run", "--out", str(simulation), *stack.simulated], check=True)
        with stack.running():
            folder = run_with_kills(stack, list(plan(kills, rounds, seed)))
            if found := damage(folder, RunFolder(simulation)):
                raise InputError(f"The run is not intact:{bullets(found)}")
            named = [f"round {m.round}: {each}" for m in folder.manifests() for each in m.incidents]
            print(f"The run named:{bullets(named)}")
        print(f"After {kills} kills, all {rounds} rounds and the model equal the simulation's.")


if __name__ == "__main__":
    typer.run(main)
