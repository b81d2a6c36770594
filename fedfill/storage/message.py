"""Named tensors plus JSON: the form of everything that a client sends or receives."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

import safetensors.torch
import torch
from safetensors import SafetensorError

from fedfill.storage.store import Store

FORMAT = 1
HEADER_KEY = "fedfill"


@dataclass(frozen=True)
class Message:
    """Stored as one safetensors file with the JSON in its header. Nothing is ever unpickled."""

    tensors: dict[str, torch.Tensor] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)

    def write(self, store: Store, key: str) -> str:
        header = json.dumps({"format": FORMAT, "fields": self.fields})
        store.write(key, safetensors.torch.save(self.tensors, {HEADER_KEY: header}))
        return key

    @classmethod
    def read(cls, store: Store, key: str) -> Self:
        content = store.read(key)
        try:
            tensors = safetensors.torch.load(content)
            # safetensors exposes the header of a file on disk, but not of one in memory.
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            body = json.loads(header["__metadata__"][HEADER_KEY])
        except (SafetensorError, KeyError, ValueError) as error:
            raise store.damaged(key, error) from None
        if body["format"] != FORMAT:
            raise store.damaged(key, f"format {body['format']} needs a newer fedfill")
        return cls(dict(sorted(tensors.items())), body["fields"])
