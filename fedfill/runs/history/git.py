"""The Git side of a history. It holds hashes and image ids, never captions or pictures."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedfill.base.errors import InputError
from fedfill.storage.store import REPAIR

MAIN = "refs/heads/main"
# Git sets these for its hooks. They would lead our commands into the user's repository.
FOREIGN = ("GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_NAMESPACE")


@dataclass(frozen=True)
class Commit:
    subject: str
    time: int
    files: dict[str, str]
    tagged: bool  # with its subject


@dataclass(frozen=True)
class Git:
    root: Path

    def __call__(self, *arguments: str, stdin: str = "", failure: str = "") -> str:
        environment = {name: value for name, value in os.environ.items() if name not in FOREIGN}
        environment |= {"GIT_DIR": str(self.root / ".git"), "GIT_WORK_TREE": str(self.root)}
        done = subprocess.run(
            ["git", "-c", f"core.hooksPath={os.devnull}", "-c", "gc.auto=0", *arguments],
            cwd=self.root,
            env=environment,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if done.returncode:
            message = failure or f"`git {arguments[0]}` failed in {self.root}. {REPAIR}"
            raise InputError(message, detail=done.stderr.strip())
        return done.stdout

    def create(self) -> None:
        self("init", "--quiet", "--template=", "--initial-branch=main")

    def head(self, ref: str = MAIN) -> str | None:
        if not (self.root / ".git" / "refs").exists():
            return None
        return self("for-each-ref", "--format=%(objectname)", ref).strip() or None

    def tags(self) -> set[str]:
        return set(self("tag", "--list").split()) if self.head() else set()

    def has_tag(self, name: str) -> bool:
        """Without reading the others."""
        return "missing" not in self("cat-file", "--batch-check", stdin=f"refs/tags/{name}\n")

    def latest(self, pattern: str) -> str:
        """The last subject that matches, or nothing. No commit before that one is read."""
        options = ("-1", "--extended-regexp", f"--grep={pattern}", "--format=%s")
        return self("log", *options, MAIN).strip() if self.head() else ""

    def log(self) -> list[tuple[str, int, str]]:
        """Each commit's id, time and subject, oldest first."""
        lines = self("log", "--reverse", "--format=%H %ct %s", MAIN) if self.head() else ""
        parts = (line.split(" ", 2) for line in lines.splitlines())
        return [(commit, int(time), subject) for commit, time, subject in parts]

    def show(self, revision: str, path: str) -> str:
        return self("cat-file", "blob", f"{revision}:{path}")

    def write(self, commits: Sequence[Commit], parent: str | None) -> None:
        """Put these commits on `parent`, and make the last of them the main branch.

        One import does it all, untouched by the user's identity, signing and hooks.
        """
        script = [f"reset {MAIN}", *([f"from {parent}"] if parent else [])]
        for mark, commit in enumerate(commits, start=1):
            script += [f"commit {MAIN}", f"mark :{mark}"]
            script += [f"committer fedfill <fedfill@localhost> {commit.time} +0000"]
            script += [_data(f"{commit.subject}\n"), "deleteall"]
            for path, text in commit.files.items():
                script += [f"M 644 inline {path}", _data(text)]
            if commit.tagged:
                script += [f"reset refs/tags/{commit.subject}", f"from :{mark}"]
        # With --done, a script that a crash cuts short changes nothing.
        self("fast-import", "--quiet", "--force", "--done", stdin="\n".join([*script, "done\n"]))
        self.check_out()

    def rewind(self, revision: str) -> None:
        self("update-ref", MAIN, revision)
        self("tag", "--delete", *self("tag", "--no-merged", MAIN).split())
        self.check_out()

    def has_remote(self) -> bool:
        return bool(self("remote").strip())

    def check_out(self) -> None:
        self("checkout", "--quiet", "--force", "main")


def _data(text: str) -> str:
    return f"data {len(text.encode())}\n{text}"
