"""One writer at a time."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedfill.base.errors import InputError
from fedfill.storage.lease import lease
from fedfill.storage.store import Store

# Raises if the lock is no longer held, which can only happen on S3.
Confirm = Callable[[], None]


@contextmanager
def holding(lock: Store, seconds: float, complaint: str) -> Iterator[Confirm]:
    if lock.s3:
        with lease(lock, seconds, complaint) as confirm:
            yield confirm
        return
    # The system frees this one when its holder dies, so it is never stale.
    file_lock = FileLock(lock.url, timeout=seconds)
    try:
        file_lock.acquire()
    except Timeout:
        raise InputError(complaint) from None
    try:
        yield lambda: None
    finally:
        file_lock.release()


def sole_writer(run: Store) -> AbstractContextManager[Confirm]:
    complaint = f"Another run is writing into {run.url}. Wait for it to end, or stop it."
    return holding(lock_of(run, "lock"), 0, complaint)


def lock_of(run: Store, purpose: str) -> Store:
    if run.s3:
        return run / f".{purpose}"  # the keys may reach nothing beside the folder
    parent = Path(run.url).parent
    if parent.exists() and not os.access(parent, os.W_OK):
        return run / f".{purpose}"  # as with a mounted volume, which then cannot be moved either
    # A local folder may be moved, or be a DVC output, while its lock holds.
    return Store(parent / f".{run.name}.{purpose}")
