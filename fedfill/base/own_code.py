"""Users' own functions. This machine's settings name them, never a message or a stored file."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedfill.base.errors import InputError
from fedfill.base.model_files import digest_files

MODEL_CODE_VARIABLE = "FEDFILL_MODEL_CODE"


def own_function(setting: str, path: str) -> Callable[..., Any]:
    """`path` is MODULE:NAME. The module is installed, or lies in the working directory."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    with blaming(setting, path):
        found = pkgutil.resolve_name(path)
    if not callable(found):
        raise InputError(f"{setting}: {path} is not a function or a class.")
    return found


def digest_of_code(setting: str, path: str) -> str:
    """Of the file that defines it, so that a run is not resumed with other code."""
    module = inspect.getmodule(own_function(setting, path))
    return digest_files(map(Path, filter(None, [getattr(module, "__file__", None)])))


@contextmanager
def blaming(setting: str, path: str) -> Iterator[None]:
    try:
        yield
    # It is the user's code, and may raise anything.
    except Exception as error:
        raise InputError(
            f"{setting}: {path} failed.", f"{type(error).__name__}: {error}"
        ) from error
