"""Git cannot work on S3, so a history there keeps its commits in one bundle file."""

import shutil
import tempfile
import weakref
from pathlib import Path

from fedfill.runs.history import publishing
from fedfill.runs.history.git import Git
from fedfill.storage.store import Store

BUNDLE_FILE = "repository.bundle"
ORIGIN_FILE = "origin.txt"  # a bundle holds no configuration


def scratch_git() -> Git:
    """Its folder lasts as long as the object does."""
    git = Git(Path(tempfile.mkdtemp(prefix="fedfill-history-")))
    weakref.finalize(git, shutil.rmtree, git.root, ignore_errors=True)
    return git


def unpack(history: Store, git: Git) -> None:
    """This also makes an ordinary history of one that was copied from S3."""
    if not history.exists(BUNDLE_FILE):
        return
    content, copy = history.read(BUNDLE_FILE), git.root / ".git" / BUNDLE_FILE
    # Otherwise `pack` left it, and nobody has written another since.
    if not (git.head() and copy.exists() and copy.read_bytes() == content):
        git.create()
        copy.write_bytes(content)
        git("fetch", "--quiet", "--prune", "--update-head-ok", str(copy), "+refs/*:refs/*")
        copy.unlink()
        git.check_out()
    if history.exists(ORIGIN_FILE):
        git("config", "--", "remote.origin.url", history.read(ORIGIN_FILE).decode())


def pack(git: Git, history: Store) -> None:
    if not git.head():
        return
    git("bundle", "create", "--quiet", str(copy := git.root / ".git" / BUNDLE_FILE), "--all")
    history.write(BUNDLE_FILE, copy.read_bytes())
    if origin := publishing.origin(git):
        history.write(ORIGIN_FILE, origin.encode())
