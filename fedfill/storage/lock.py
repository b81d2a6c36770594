"""One writer per run folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedfill.errors import InputError


@contextmanager
def holding(path: Path, seconds: float, complaint: str) -> Iterator[None]:
    """The system frees the lock when its holder dies, so none is ever stale."""
    lock = FileLock(path, timeout=seconds)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(complaint) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def sole_writer(run: Path) -> Iterator[None]:
    # The lock lies beside the folder: the folder may be moved, or be a DVC output, while it holds.
    complaint = f"Another run is writing into {run}. Wait for it to end, or stop it."
    with holding(run.with_name(f".{run.name}.lock"), 0, complaint):
        yield
