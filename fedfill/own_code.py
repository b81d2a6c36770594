"""Users' own functions. This machine's settings name them, never a message or a stored file."""

import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedfill.errors import InputError
from fedfill.model_files import digest_files
from fedfill.settings import Settings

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


def with_local_code(stored: Settings) -> Settings:
    """A run's settings, which may be anyone's, for building its network here."""
    if stored.model.code and os.environ.get(MODEL_CODE_VARIABLE) != stored.model.code:
        raise InputError(
            f"To let this run import {stored.model.code}, set {MODEL_CODE_VARIABLE} to that."
        )
    return stored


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
