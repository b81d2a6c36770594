"""Reading and writing the versions in a run's `history/` folder."""

import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fedfill.base.errors import InputError
from fedfill.runs.history import bundle
from fedfill.runs.history.git import MAIN, Commit, Git
from fedfill.runs.history.objects import (
    FOLDER_MARK,
    POINTER_FILE,
    Listing,
    Objects,
    read_listing,
    read_outputs,
)
from fedfill.runs.history.remotes import Remote, remotes_of
from fedfill.runs.run_folder import CHECKPOINT_FILE, HISTORY_FOLDER, RunFolder
from fedfill.storage.lock import holding
from fedfill.storage.store import REPAIR, DamagedError, Store

MEMBERS_FILE = "members.txt"
CONFIG_FILE = ".dvc/config"
FIRST_CONFIG = "[core]\n    analytics = false\n"
LOCK_SECONDS = 5
GIT_LOCKS = (".git/*.lock", ".git/refs/**/*.lock")  # objects/ is large, and has none of ours
FIXED_FILES = {
    ".gitignore": f"/*\n!/.dvc/\n!/.gitignore\n!/README.md\n!/{MEMBERS_FILE}\n!/{POINTER_FILE}\n",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    "README.md": f"""\
# The history of a fedfill run

Each tag `round-N` is the run after round N. `pool/` holds every image drawn so far, and
`{MEMBERS_FILE}` lists those that are in the pool.

    dvc get THIS_REPOSITORY pool --rev round-1
    dvc get THIS_REPOSITORY {CHECKPOINT_FILE} --rev round-1
    fedfill pool pull RUN_FOLDER --git THIS_REPOSITORY
""",
}


def tag(number: int) -> str:
    return f"round-{number}"


@dataclass(frozen=True)
class Version:
    listing: Listing
    members: list[str]


class History:
    def __init__(self, folder: RunFolder, place: Store | None = None) -> None:
        self._folder, self.place = folder, place or folder / HISTORY_FOLDER
        self.git = bundle.scratch_git() if folder.s3 else Git(Path(self.place.url))
        self.root, self.objects = self.git.root, Objects(self.place)
        if not self.git.head():
            try:
                bundle.unpack(self.place, self.git)
            except InputError as error:
                raise self.place.damaged(bundle.BUNDLE_FILE, error.detail) from None

    def require_readable(self) -> None:
        """Git's part, which is small. DVC's files are checked as they are read."""
        if not self.place.exists(POINTER_FILE) and not (self.root / ".git/HEAD").exists():
            return
        try:
            self.git("fsck", "--no-dangling", "--no-reflogs", "--no-progress")
            if self.place.exists(POINTER_FILE):
                self.git("rev-parse", "--verify", MAIN)
        except InputError as error:
            raise self.place.damaged(".git", error.detail.partition("\n")[0]) from None

    @contextmanager
    def writing(self) -> Iterator[None]:
        require_git()
        if not self.root.exists():
            self._folder.make_private()
            self.root.mkdir(exist_ok=True)
        complaint = f"{self.place.url} is locked by another command."
        with holding(self.place / ".lock", LOCK_SECONDS, complaint):
            if self.place.s3:
                bundle.unpack(self.place, self.git)  # whoever held the lock may have added to it
            for pattern in GIT_LOCKS:
                for left_by_a_crash in self.root.glob(pattern):
                    left_by_a_crash.unlink()
            if not (self.root / ".git/HEAD").exists():
                self.git.create()
            if not (self.root / CONFIG_FILE).exists():
                config = self.git.show(MAIN, CONFIG_FILE) if self.git.head() else FIRST_CONFIG
                Store(self.root).write(CONFIG_FILE, config.encode())
            try:
                yield
            finally:
                if self.place.s3:
                    bundle.pack(self.git, self.place)

    @cached_property
    def remotes(self) -> list[Remote]:
        return remotes_of(self.root) if self.git.head() else []

    def rounds(self) -> int:
        """How many are recorded. One that a crash left without its tag is not."""
        if not (latest := self.git.latest(r"^round-[0-9]+$")):
            return 0
        if self.git.has_tag(latest):
            return int(latest.removeprefix("round-"))
        numbers = (name.removeprefix("round-") for name in self.tags())
        return max(map(int, filter(str.isdigit, numbers)), default=0)

    def tags(self) -> set[str]:
        return self.git.tags() & {subject for _, _, subject in self.git.log()}

    def version(self, revision: str = MAIN) -> Version:
        listing = read_listing(self.git.show(revision, POINTER_FILE), self.fetch)
        return Version(listing, self.git.show(revision, MEMBERS_FILE).split())

    def outputs(self, revision: str) -> Listing:
        return read_outputs(self.git.show(revision, POINTER_FILE))

    def fetch(self, name: str, path: str) -> bytes:
        """A file's content, from the cache or else from a remote."""
        if (content := self.objects.get(name)) is not None:
            return content
        for remote in self.remotes:
            if (content := remote.download(name)) is not None:
                self.objects.put(content, FOLDER_MARK if name.endswith(FOLDER_MARK) else "")
                return content
        raise DamagedError(
            f"Neither {self.place.url} nor a remote has an intact copy of {path}.",
            f"It would be {self.objects.key(name)} there.\n{REPAIR}",
        )

    def add(self, versions: Iterable[tuple[str, Version]]) -> None:
        """Each with its subject."""
        if commits := [self._commit(subject, int(time.time()), each) for subject, each in versions]:
            self.git.write(commits, self.git.head())

    def rewrite(self, change: Callable[[Version], Version]) -> None:
        """Replace every version, and bring each up to the present remotes."""
        commits = [
            self._commit(subject, made, change(self.version(commit)))
            for commit, made, subject in self.git.log()
        ]
        self.git.write(commits, parent=None)

    def configured_throughout(self) -> bool:
        first, _, _ = self.git.log()[0]
        return self.git.show(first, CONFIG_FILE) == self._config()

    def is_configured_as_recorded(self) -> bool:
        if not self.git.head():
            return True
        return self.git.show(MAIN, CONFIG_FILE).encode() == (self.root / CONFIG_FILE).read_bytes()

    def names(self) -> set[str]:
        """Every file and folder listing that some version refers to."""
        return set(self.contents())

    def contents(self) -> dict[str, str]:
        """By the name of each of those, a path that it has."""
        paths: dict[str, str] = {}
        for commit, _, _ in self.git.log():
            pointer = self.git.show(commit, POINTER_FILE)
            for listing in (read_outputs(pointer), read_listing(pointer, self.fetch)):
                paths |= {name: path for path, name in listing.items()}
        return paths

    def forget(self, names: Iterable[str]) -> None:
        """Delete files from the cache, and any that someone has checked out beside it."""
        for name in names:
            self.objects.remove(name)
        self.git("clean", "-fdxq", "--exclude=/.dvc/", "--exclude=/.lock")

    def checkpoints(self, after: int = 0) -> dict[int, str]:
        """By round, the name of its checkpoint. The file itself may have expired."""
        rounds = range(after + 1, self.rounds() + 1)
        names = {number: self.outputs(tag(number)).get(CHECKPOINT_FILE) for number in rounds}
        return {number: name for number, name in names.items() if name}

    def _config(self) -> str:
        return (self.root / CONFIG_FILE).read_text(encoding="utf-8")

    def _commit(self, subject: str, made: int, version: Version) -> Commit:
        files = FIXED_FILES | {
            CONFIG_FILE: self._config(),
            POINTER_FILE: self.objects.pointer(version.listing),
            MEMBERS_FILE: "".join(f"{each}\n" for each in version.members),
        }
        return Commit(subject, made, files, tagged=_is_tag(subject))


def require_git() -> None:
    if shutil.which("git") is None:
        raise InputError("A run's history needs Git. Install it, or set history.enabled to false.")


def _is_tag(subject: str) -> bool:
    return bool(re.fullmatch(r"(round|stint|plugins)-\d+", subject))
