"""Many runs in one process, and the spread of their figures."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedfill.settings import resolve
from fedfill_cli import terminal
from flows.connection import await_server, prefect_server

HOME = Path("runs/benchmarks")
SEEDS = (0, 1, 2)
LEAN = ("subflows=false", "history.enabled=false")  # neither changes a result


@contextmanager
def bench() -> Iterator[None]:
    terminal.set_up()
    with prefect_server():
        await_server()
        yield


def train(
    out: Path,
    presets: Sequence[str],
    assignments: Sequence[str],
    answers: Mapping[str, Any] | None = None,
    goes_on: bool = False,
) -> dict[str, Any]:
    """Run or resume, and return the summary. `answers` replace clients' own, by operation."""

    from fedfill.engine.admission import open_run
    from flows.run import execute

    settings = resolve(presets, assignments=[*LEAN, *assignments])
    with open_run(settings, out, set_aside=True, goes_on=goes_on) as run:
        for name, answer in (answers or {}).items():
            run.operations[name] = replace(run.operations[name], answer=answer)
        return execute(run)


def spread(shares: Sequence[float]) -> str:
    """The mean in percent, then each seed's figure."""
    each = ", ".join(f"{100 * share:.1f}" for share in shares)
    return f"{100 * statistics.mean(shares):.1f} ({each})"
