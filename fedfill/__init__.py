"""Federated learning on skewed data, with the gaps filled by generated images.

The supported interface is the `fedfill` command, the settings and the names exported here.
Every other module is internal and may change.
"""

import os
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from fedfill.base.errors import InputError

if TYPE_CHECKING:
    from fedfill.apps.model import Model
    from fedfill.apps.pool import Pool
    from flows.api import FinishedRun, compare, run

__all__ = ["FinishedRun", "InputError", "Model", "Pool", "compare", "run"]

# They bring PyTorch, pandas or Prefect, which `import fedfill` should not wait for.
_HOMES = {"Model": "fedfill.apps.model", "Pool": "fedfill.apps.pool"}
_HOMES |= dict.fromkeys(("FinishedRun", "compare", "run"), "flows.api")

# Piper brings ONNX Runtime, which reports to its maker unless it finds this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# Or on CUDA a plain `bmm` would need a C compiler and Python's headers (pytorch#196977).
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedfill' has no attribute {name!r}")
    return resolve_name(f"{_HOMES[name]}:{name}")


def __dir__() -> list[str]:
    return __all__
