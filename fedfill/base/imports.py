"""Large imports, without the garbage collector going through them again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def imported(*modules: str) -> Iterator[None]:
    """It skips their million objects until the block ends, and collects all that is made later."""
    collects = gc.isenabled()
    gc.disable()
    try:
        for name in modules:
            import_module(name)
        gc.freeze()
    finally:
        if collects:
            gc.enable()
    try:
        yield
    finally:
        gc.unfreeze()
