"""A new project's Git and DVC."""

import re
import shlex
import subprocess
import sys
from pathlib import Path, PurePosixPath

from fedfill.base.errors import InputError

# Pictures and captions come under any name, and in notebooks' outputs. So Git gets a list of
# what it may take, and not of what it may not.
ALLOWED = """\
# Git sees only what is named here, so that no picture or caption is committed by accident.
# To add a file of your own: git add --force FILE
/*
!/.gitignore
!/.dvcignore
!/.dvc/
!/*.dvc
!/dvc.yaml
!/dvc.lock
!/params.yaml
!/README.md
!/pyproject.toml
!/*.py
"""
CODE = {".c", ".cpp", ".h", ".jl", ".js", ".md", ".py", ".R", ".rs", ".sh", ".toml", ".ts"}
# A run's history is a repository of its own, and looking at a pool must not make its stage stale.
IGNORED_BY_DVC = ("/runs/*/history/", "/runs/*/inspection/")


def set_up(folder: Path) -> None:
    with (folder / ".dvcignore").open("a", encoding="utf-8") as ignore:
        ignore.write("".join(f"\n{line}" for line in IGNORED_BY_DVC) + "\n")
    _call(folder, "git", "init", "--quiet")
    _allow_only_code(folder)
    if not (folder / ".dvc").exists():
        _call(folder, sys.executable, "-m", "dvc", "init", "--quiet")
        _call(folder, sys.executable, "-m", "dvc", "config", "core.analytics", "false")


def refuse_tracked(folder: Path, data: Path) -> None:
    """No line of .gitignore holds for a file that Git already tracks."""
    if not (folder / ".git").exists() or not data.resolve().is_relative_to(folder.resolve()):
        return
    inside = str(data.resolve().relative_to(folder.resolve()))
    if _call(folder, "git", "--literal-pathspecs", "ls-files", "--", inside):
        raise InputError(
            f"Git already tracks {data}, and would go on committing it. Nothing was changed. In"
            f" {folder}, first run: git rm -r --cached {shlex.quote(inside)}"
        )


def _allow_only_code(folder: Path) -> None:
    """In a repository that has code, its folders take more of it. Its own rules still hold."""
    tracked = map(PurePosixPath, _call(folder, "git", "ls-files", "-z").split("\0"))
    kinds: dict[str, set[str]] = {}
    for path in tracked:
        if len(path.parts) > 1 and path.suffix in CODE:
            kinds.setdefault(re.sub(r"[\\*?\[ ]", r"\\\g<0>", path.parts[0]), set()).add(
                path.suffix
            )
    rules = ALLOWED
    for top, suffixes in sorted(kinds.items()):
        rules += f"!/{top}/\n/{top}/**\n!/{top}/**/\n"
        rules += "".join(f"!/{top}/**/*{suffix}\n" for suffix in sorted(suffixes))
    file = folder / ".gitignore"
    own = b"\n" + file.read_bytes() if file.exists() else b""
    file.write_bytes(rules.encode() + own)  # later lines outrank earlier ones


def _call(folder: Path, *command: str) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise InputError(f"`{' '.join(command)}` failed in {folder}.", detail=done.stderr.strip())
    return done.stdout
