"""Named tensors plus JSON: the form of everything that a client sends or receives."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

import safetensors.torch
import torch
from safetensors import SafetensorError

from fedfill.storage import seal
from fedfill.storage.store import Store

FORMAT = 1
HEADER_KEY = "fedfill"


@dataclass(frozen=True)
class Message:
    """Stored as one safetensors file with the JSON in its header. Nothing is ever unpickled."""

    tensors: dict[str, torch.Tensor] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)

    def write(self, store: Store, key: str) -> str:
        store.write(key, self.sealed())
        return key

    @classmethod
    def read(cls, store: Store, key: str) -> Self:
        try:
            return cls.from_bytes(store.read_intact(key))
        except ValueError as error:
            raise store.damaged(key, error) from None

    def to_bytes(self) -> bytes:
        """As it travels. Its envelope has the digest."""
        return self._packed({})

    def sealed(self) -> bytes:
        """As it is stored."""
        return seal.sealed(self._packed({seal.KEY: seal.BLANK}))

    def _packed(self, first: dict[str, str]) -> bytes:
        header = json.dumps(first | {"format": FORMAT, "fields": self.fields})
        homes = {name: each.untyped_storage().data_ptr() for name, each in self.tensors.items()}
        users = Counter(homes.values())  # safetensors refuses tensors that share memory
        tensors = {
            name: (each.clone() if users[homes[name]] > 1 else each).contiguous()
            for name, each in self.tensors.items()
        }
        return safetensors.torch.save(tensors, {HEADER_KEY: header})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Anything but a whole message is a ValueError."""
        try:
            tensors = safetensors.torch.load(content)
            # safetensors exposes the header of a file on disk, but not of one in memory.
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            body = json.loads(header["__metadata__"][HEADER_KEY])
            version, fields = body["format"], dict(body["fields"])
        except (SafetensorError, KeyError, TypeError, RuntimeError) as error:
            raise ValueError(error) from None
        if version != FORMAT:
            raise ValueError(f"format {version} needs a newer fedfill")
        return cls(dict(sorted(tensors.items())), fields)
