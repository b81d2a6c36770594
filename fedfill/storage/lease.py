"""A lock on S3, where no system frees it when its holder dies.

The holder keeps rewriting its file. Whoever sees that file stand still for long enough takes over
by creating the next number, which only one can do. No two clocks are ever compared.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

from fedfill.base import incidents
from fedfill.base.errors import InputError
from fedfill.storage.store import MissingError, Store

RENEW_SECONDS = 2
STALE_SECONDS = 20
SIGNS_OF_LIFE = 2  # a slow server may store one renewal well after its sender has died


@contextmanager
def lease(place: Store, seconds: float, complaint: str) -> Iterator[Callable[[], None]]:
    """Yield a check that raises once the lease has been lost."""
    token, ended = secrets.token_hex(), threading.Event()
    mine = _take(place, token, seconds, complaint)

    def held() -> bool:
        name, content = _latest(place)
        return name == mine and content.startswith(token.encode())

    def renew() -> None:
        for beat in count():
            if ended.wait(RENEW_SECONDS):
                return
            with suppress(InputError):  # the holder's own requests will tell it
                if held():
                    place.write(mine, f"{token} {beat}".encode())

    def confirm() -> None:
        if not held():
            raise InputError(f"This process was silent for too long and lost its lock. {complaint}")

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield confirm
    finally:
        ended.set()
        renewing.join()
        if held():
            place.discard(mine)


def _take(place: Store, token: str, seconds: float, complaint: str) -> str:
    started = since = place.clock()
    seen, renewals = _latest(place), 0
    while seen[0] and place.clock() - since < STALE_SECONDS:
        time.sleep(RENEW_SECONDS / 4)
        if (now := _latest(place)) != seen:
            renewals += 1
            if now[0] and renewals >= SIGNS_OF_LIFE and place.clock() - started >= seconds:
                raise InputError(complaint)
            seen, since = now, place.clock()
    mine = f"{int(seen[0] or 0) + 1:06}"
    if not place.create(mine, token.encode()):
        raise InputError(complaint)
    if seen[0]:
        incidents.report("A lock on S3 was taken over from a process that had stopped.")
        for name in set(place.names()) - {mine}:
            place.discard(name)
    return mine


def _latest(place: Store) -> tuple[str, bytes]:
    with suppress(MissingError):
        for name in place.names()[-1:]:
            return name, place.read(name)
    return "", b""
