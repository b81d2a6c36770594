"""Files that carry their own digest, so that no index has to be kept in step with them.

A seal is `fedfill-sha256:` and 64 hex digits: the SHA-256 of the whole file with those digits as
zeros. Each format has a place for it that other readers pass over.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

MARK = b"fedfill-sha256:"
DIGITS = 64
BLANK = MARK.decode() + "0" * DIGITS
KEY = "seal"
HEAD_BYTES = 192  # a seal lies within these, except in Parquet, whose metadata comes last
BROKEN = "Its content does not match its digest."


def sealed(content: bytes) -> bytes:
    """Fill in the BLANK that `content` has."""
    if (start := _start(content)) is None:
        raise ValueError("there is no place for a seal")
    view = memoryview(content)
    return b"".join((view[:start], _digest(content, start), view[start + DIGITS :]))


def sealed_json(values: BaseModel | Mapping[str, Any]) -> bytes:
    """A record, or a summary, as it is stored."""
    plain = json.loads(values.model_dump_json()) if isinstance(values, BaseModel) else values
    fields = {KEY: BLANK} | {name: value for name, value in plain.items() if name != KEY}
    text = json.dumps(fields, indent=1, ensure_ascii=False)
    return sealed(text.encode(errors="backslashreplace"))


def sealed_yaml(text: str) -> bytes:
    return sealed(f"# {BLANK}\n{text}".encode())


def seal_of(content: bytes) -> str | None:
    start = _start(content)
    return None if start is None else content[start : start + DIGITS].decode(errors="replace")


def is_broken(content: bytes) -> bool:
    """False also for a file without a seal, as the first release wrote them."""
    start = _start(content)
    return start is not None and content[start : start + DIGITS] != _digest(content, start)


def _start(content: bytes) -> int | None:
    place = content.rfind(MARK) if content.startswith(b"PAR1") else content[:HEAD_BYTES].find(MARK)
    return None if place < 0 else place + len(MARK)


def _digest(content: bytes, start: int) -> bytes:
    digest = hashlib.sha256(memoryview(content)[:start])
    digest.update(b"0" * DIGITS)
    digest.update(memoryview(content)[start + DIGITS :])
    return digest.hexdigest().encode()
