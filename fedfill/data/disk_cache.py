"""Where data that is too large for memory is kept, ready to be mapped. It is safe to delete."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

MOST_BYTES_IN_MEMORY = 50_000_000  # smaller data leaves no copy on disk

_chosen: ContextVar[Path | None] = ContextVar("cache folder", default=None)


def cache_folder() -> Path:
    usual = os.environ.get("FEDFILL_CACHE") or user_cache_path("fedfill")
    return _chosen.get() or Path(usual).expanduser()


@contextmanager
def cache_in(folder: Path) -> Iterator[None]:
    """Keep the cache in `folder` meanwhile. Other threads keep theirs where it was."""
    token = _chosen.set(folder)
    try:
        yield
    finally:
        _chosen.reset(token)


def cached(subject: str, version: str, build: Callable[[Path], None]) -> Path:
    """A folder that `build` has filled. Older versions of the same subject are deleted."""
    home = cache_folder() / "data" / hashlib.sha256(os.fsencode(subject)).hexdigest()[:16]
    home.mkdir(0o700, parents=True, exist_ok=True)  # it holds the user's images
    with FileLock(home / ".lock"):
        if not (home / version).exists():
            for older in filter(Path.is_dir, home.iterdir()):
                shutil.rmtree(older)
            (draft := home / "partial").mkdir()
            try:
                build(draft)
                draft.rename(home / version)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return home / version
