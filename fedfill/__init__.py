"""Federated learning on skewed data, with the gaps filled by generated images.

The supported interface is the `fedfill` command, the settings and the names exported here.
Every other module is internal and may change.
"""

import os
from typing import TYPE_CHECKING, Any

from fedfill.base.errors import InputError

if TYPE_CHECKING:
    from fedfill.apps.pool import Pool

__all__ = ["InputError", "Pool"]

# Piper brings ONNX Runtime, which reports to its maker unless it finds this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# Or on CUDA a plain `bmm` would need a C compiler and Python's headers (pytorch#196977).
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")


def __getattr__(name: str) -> Any:
    # Pool brings pandas and Arrow with it, which `fedfill --help` should not wait for.
    if name != "Pool":
        raise AttributeError(f"module 'fedfill' has no attribute {name!r}")
    from fedfill.apps.pool import Pool

    return Pool
