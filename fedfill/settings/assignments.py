"""Settings that a Python program gives, in the form that `--set` takes."""

import json
import os
from collections.abc import Mapping, Sequence

Given = Mapping[str, object] | Sequence[str]  # {"rounds": 3}, or ["rounds=3"]


def as_assignments(given: Given | None) -> list[str]:
    if isinstance(given, Mapping):
        return [f"{key}={as_typed(value)}" for key, value in given.items()]
    return listed(given or ())


def listed(texts: Sequence[str]) -> list[str]:
    """One text passes for a sequence too, and is not meant as its letters."""
    return [texts] if isinstance(texts, str) else list(texts)


def as_typed(value: object) -> str:
    """JSON is valid YAML."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    return json.dumps(value, ensure_ascii=False, default=_plain)


def _plain(value: object) -> object:
    """NumPy's numbers and arrays, and paths inside a list or a mapping."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
