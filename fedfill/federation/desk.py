"""What the steps of a round hand to one another. None of it outlives the round."""

import threading
from collections import Counter

from pydantic import BaseModel

from fedfill.storage.message import Message
from fedfill.storage.records import Guarantee
from fedfill.storage.store import Store

MOST_BYTES_IN_MEMORY = 512 * 2**20


class Desk:
    """Messages stay in memory while there is room, and go to the round's scratch folder after."""

    def __init__(self) -> None:
        self._tidy = threading.Lock()
        self.clear()

    def clear(self) -> None:
        self.records: dict[str, BaseModel] = {}
        self.sizes: dict[str, int] = {}
        self.seconds: Counter[str] = Counter()  # by step
        self.traffic: Counter[str] = Counter()  # bytes, by direction
        self.privacy: dict[str, Guarantee] = {}  # by client
        self._messages: dict[str, Message] = {}
        self._bytes_in_memory = 0

    def put(self, key: str, message: Message, scratch: Store) -> None:
        size = message.size()
        with self._tidy:
            if key in self._messages:
                self._bytes_in_memory -= self._messages[key].size()
            if (
                fits := key in self._messages
                or self._bytes_in_memory + size <= MOST_BYTES_IN_MEMORY
            ):
                self._bytes_in_memory += size
                # In the order in which a site would unpack them.
                self._messages[key] = Message(dict(sorted(message.tensors.items())), message.fields)
        if not fits:
            message.write(scratch, f"{key}.safetensors")
        self.sizes[key] = size  # last, as it tells other threads that the message is there

    def get(self, key: str, scratch: Store) -> Message:
        return self._messages.get(key) or Message.read(scratch, f"{key}.safetensors")

    def spent(self, step: str, seconds: float) -> None:
        with self._tidy:
            self.seconds.update({step: seconds})

    def carried(self, down: int, up: int) -> None:
        with self._tidy:
            self.traffic.update(down=down, up=up)
