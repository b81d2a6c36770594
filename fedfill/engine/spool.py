"""Clients' replies in one round. They stay in memory while there is room, and go to disk after."""

import threading
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Generic

from fedfill.engine.client import Reply
from fedfill.storage.message import Message
from fedfill.storage.store import Store

MOST_BYTES_IN_MEMORY = 512 * 2**20


class Spool:
    def __init__(self, scratch: Store) -> None:
        self.scratch, self._held, self._serial = scratch, 0, count()
        self._counting = threading.Lock()

    def keep(self, reply: Reply, size: int) -> Reply | str:
        """The reply itself, or the key of its file."""
        with self._counting:
            if self._held + size <= MOST_BYTES_IN_MEMORY:
                self._held += size
                return reply
        return reply.to_message().write(self.scratch, f"{next(self._serial)}.safetensors")


class Replies(Mapping[str, Reply], Generic[Reply]):
    """By client, in the order of their names. Go through them one at a time: they may be large."""

    def __init__(self, kind: type[Reply], spool: Spool) -> None:
        self._kind, self._spool = kind, spool
        self._kept: dict[str, Reply | str] = {}

    def add(self, client: str, reply: Reply, size: int) -> None:
        self._kept[client] = self._spool.keep(reply, size)

    def __getitem__(self, client: str) -> Reply:
        if isinstance(kept := self._kept[client], str):
            return self._kind.from_message(Message.read(self._spool.scratch, kept))
        return kept

    def __contains__(self, client: object) -> bool:
        return client in self._kept

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._kept))

    def __len__(self) -> int:
        return len(self._kept)
