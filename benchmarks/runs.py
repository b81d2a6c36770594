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
    operations: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Run or resume, and return the summary. `operations` replace those of the clients."""
    from fedfill.federation.admission import open_run
    from fedfill.methods.registry import METHODS
    from flows.run import execute

    settings = resolve(presets, assignments=[*LEAN, *assignments])
    method = METHODS[settings.method]
    method = replace(method, operations={**method.operations, **(operations or {})})
    with open_run(settings, method, out, set_aside=True) as run:
        return execute(run)


def spread(shares: Sequence[float]) -> str:
    """The mean in percent, then each seed's figure."""
    each = ", ".join(f"{100 * share:.1f}" for share in shares)
    return f"{100 * statistics.mean(shares):.1f} ({each})"
