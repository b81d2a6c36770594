"""A history as it is pushed: the same versions and tags, of redacted files.

It is made anew for each push, always with the same commits. The history itself stays whole.
"""

from collections.abc import Iterator
from contextlib import suppress

from fedfill.base.errors import InputError
from fedfill.base.progress import track
from fedfill.runs.history import bundle
from fedfill.runs.history.git import Commit
from fedfill.runs.history.objects import POINTER_FILE, Listing, Objects, md5
from fedfill.runs.history.repository import History
from fedfill.runs.redaction import Redaction
from fedfill.runs.run_folder import CHECKPOINT_FILE
from fedfill.storage.store import Store


class Mirror:
    def __init__(self, history: History, redaction: Redaction, checkpoints: dict[str, str]) -> None:
        """`checkpoints` are the names that earlier pushes gave them. New ones are added."""
        self._history, self._redaction, self._checkpoints = history, redaction, checkpoints
        self.git = bundle.scratch_git()
        self._listings = Objects(Store(self.git.root))
        self._names: dict[tuple[str, str], str | None] = {}
        self._sources: dict[str, tuple[str, str]] = {}
        self._expired = set(history.checkpoints().values()) - history.objects.names()
        self.git.create()
        self.git.write(list(self._commits()), parent=None)

    def names(self) -> set[str]:
        """Every file and folder listing that a version refers to."""
        return self._sources.keys() | self._listings.names()

    def at_hand(self) -> set[str]:
        gone = {name for name, (_, whole) in self._sources.items() if whole in self._expired}
        return self.names() - gone

    def read(self, name: str) -> bytes:
        return self._listings.get(name) or self._redacted(*self._sources[name])

    def _commits(self) -> Iterator[Commit]:
        git, tags = self._history.git, self._history.tags()
        for commit, made, subject in track(git.log(), "Preparing the push"):
            paths = git("ls-tree", "-r", "--name-only", commit).splitlines()
            files = {path: git.show(commit, path) for path in paths}
            listing = self._listing(self._history.version(commit).listing)
            files[POINTER_FILE] = self._listings.pointer(listing)
            yield Commit(subject, made, files, tagged=subject in tags)

    def _listing(self, whole: Listing) -> Listing:
        listing = {}
        for source in whole.items():
            if source not in self._names:
                self._names[source] = self._name(*source)
            if name := self._names[source]:
                self._sources[name] = source
                listing[self._redaction.path(source[0])] = name
        return listing

    def _name(self, path: str, whole: str) -> str | None:
        """None for a checkpoint that expired before it could be redacted."""
        if path.endswith(".safetensors") and not self._redaction.changes_tensors(path):
            return whole
        if path != CHECKPOINT_FILE:
            return md5(self._redacted(path, whole))
        if whole not in self._checkpoints:
            with suppress(*([InputError] if whole in self._expired else [])):
                self._checkpoints[whole] = md5(self._redacted(path, whole))
                self._expired.discard(whole)  # a remote had it
        return self._checkpoints.get(whole)

    def _redacted(self, path: str, whole: str) -> bytes:
        return self._redaction.content(path, self._history.fetch(whole, path))
