"""Where data that is too large for memory is kept, ready to be mapped. It is safe to delete."""

import fcntl
import hashlib
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path
from pydantic import BaseModel

from fedfill.base.errors import InputError

LIMIT_VARIABLE, USUAL_LIMIT = "FEDFILL_CACHE_GB", "50"
MOST_BYTES_IN_MEMORY = 50_000_000  # smaller data leaves no copy on disk
MOST_DAYS_UNUSED = 30  # for sources that go unnoticed: those on S3, and the files behind a list
SEAL_FILE = "seal.json"
OWNER_ONLY = 0o700
NAME_LENGTH = 16

logger = logging.getLogger(__name__)
_chosen: ContextVar[Path | None] = ContextVar("cache folder", default=None)
_in_use: dict[Path, int] = {}  # by entry, the descriptor that holds a shared lock on its seal


class Seal(BaseModel):
    """Written last, so that an entry without one counts for nothing."""

    source: str  # an absolute path, or an address
    version: str
    digests: dict[str, str]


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


@contextmanager
def cached(
    source: str,
    form: str,
    version: str,
    build: Callable[[Path], None],
    salvage: Callable[[Path], None] | None = None,
) -> Iterator[Path]:
    """A folder that `build` has filled with one form of a source. Open its files before leaving.

    `salvage` may open those of another version, if they are sound, before they are deleted.
    """
    entry, limit = _entry(source, form), most_bytes()
    make_private(entry.parent)
    with _lock(entry):
        seal, named = _seal_of(entry), _printable(source)
        is_current = seal is not None and (seal.source, seal.version) == (named, version)
        if seal and is_current and seal.digests != _digests(entry):
            logger.warning("The cached copy of %s is damaged, and is made again.", source)
            is_current = False
        elif not is_current and salvage and seal and seal.digests == _digests(entry):
            salvage(entry)
        if not is_current:
            shutil.rmtree(entry, ignore_errors=True)
            entry.mkdir(OWNER_ONLY)
            try:
                build(entry)
                seal = Seal(source=named, version=version, digests=_digests(entry))
                (entry / SEAL_FILE).write_text(seal.model_dump_json(), encoding="utf-8")
            except BaseException:
                shutil.rmtree(entry)
                raise
        (entry / SEAL_FILE).touch()
        _hold(entry)
        if not is_current and (size := make_room(0)) > limit:
            logger.warning(
                "The cache in %s has %.1f GB, over the %g of %s, as all of it is in use.",
                *(cache_folder(), size / 1e9, limit / 1e9, LIMIT_VARIABLE),
            )
        yield entry


def most_bytes() -> float:
    given = os.environ.get(LIMIT_VARIABLE) or USUAL_LIMIT
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise InputError(f"{LIMIT_VARIABLE} is {given}. Give a number of gigabytes, such as 50.")


def make_room(needed: int) -> int:
    """Delete idle entries, the longest unused first, to keep the limit. Returns what is left."""
    found = sorted((*_age_and_size(entry), entry) for entry in _entries())
    left = sum(size for _, size, _ in found)
    for _, size, entry in found:
        if left + needed > most_bytes() and _remove(entry, _is_idle):
            left -= size
    return left


def forget(source: str, form: str) -> None:
    """For a source that has shrunk to fit in memory."""
    if (entry := _entry(source, form)).is_dir():
        _remove(entry, lambda _: True)


def prune() -> None:
    """Delete the entries whose source is gone or unknown, and those that have long been unused."""
    for entry in _entries():
        _remove(entry, _is_orphan)


def _entries() -> Iterator[Path]:
    for entry in cache_folder().glob("data/" + "[0-9a-f]" * NAME_LENGTH):
        # FEDFILL_CACHE may name a folder with a user's own data/. Ours have a lock, which the
        # first release kept inside.
        if any(map(os.path.exists, (entry.with_suffix(".lock"), entry / ".lock"))):
            yield entry


def _age_and_size(entry: Path) -> tuple[float, int]:
    """When it was last used, and its bytes."""
    try:
        files = [path.stat() for path in entry.iterdir()]
    except OSError:  # another process is removing it
        return 0, 0
    return max((each.st_mtime for each in files), default=0), sum(each.st_size for each in files)


def _remove(entry: Path, is_due: Callable[[Path], bool]) -> bool:
    # One that is being built, or is another account's, is no reason to stop this run.
    with suppress(OSError), (lock := _lock(entry)).acquire(blocking=False):
        if is_due(entry):
            shutil.rmtree(entry)
            Path(lock.lock_file).unlink()
            return True
    return False


def _hold(entry: Path) -> None:
    """Until this process ends, however it ends. Its arrays may be mapped for as long."""
    fcntl.flock(descriptor := os.open(entry / SEAL_FILE, os.O_RDONLY), fcntl.LOCK_SH)
    if entry in _in_use:
        os.close(_in_use[entry])
    _in_use[entry] = descriptor


def _is_idle(entry: Path) -> bool:
    try:
        with (entry / SEAL_FILE).open("r+b") as seal:
            fcntl.flock(seal, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return True
    except BlockingIOError:
        return False
    return True


def _is_orphan(entry: Path) -> bool:
    if (seal := _seal_of(entry)) is None:
        return True
    if time.time() - (entry / SEAL_FILE).stat().st_mtime > MOST_DAYS_UNUSED * 24 * 3600:
        return _is_idle(entry)  # a site may run for months
    source = Path(seal.source.encode().decode("unicode_escape", "replace"))
    if not source.is_absolute() or source.is_file():
        return False
    names = (name for _, _, files in os.walk(source, followlinks=True) for name in files)
    return all(name.startswith(".") for name in names)


def _printable(source: str) -> str:
    """A path need not be valid UTF-8."""
    return source.encode("unicode_escape").decode()


def _entry(source: str, form: str) -> Path:
    name = hashlib.sha256(os.fsencode(f"{source} {form}")).hexdigest()[:NAME_LENGTH]
    return cache_folder() / "data" / name


def _lock(entry: Path) -> FileLock:
    return FileLock(entry.with_suffix(".lock"))


def make_private(entries: Path) -> None:
    entries.mkdir(parents=True, exist_ok=True)
    entries.chmod(OWNER_ONLY)
    if list(entries.parent.iterdir()) == [entries]:  # otherwise it is not the cache's own
        with suppress(PermissionError):  # a mounted volume
            entries.parent.chmod(OWNER_ONLY)


def _seal_of(entry: Path) -> Seal | None:
    try:
        return Seal.model_validate_json((entry / SEAL_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def _digests(entry: Path) -> dict[str, str]:
    digests = {}
    for path in entry.iterdir():
        if path.name != SEAL_FILE:
            with path.open("rb") as stream:
                digests[path.name] = hashlib.file_digest(stream, "sha256").hexdigest()
    return digests
