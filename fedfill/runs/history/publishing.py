"""A history's Git remote."""

import re
from pathlib import Path

from fedfill.base import hosts
from fedfill.base.errors import InputError
from fedfill.runs.history.git import MAIN, Git
from fedfill.runs.history.objects import POINTER_FILE

PUBLISHED = "refs/remotes/origin/main"  # the remote's main branch as we last left or took it
INCOMING = "refs/fedfill/incoming"
TAGS = [f"+refs/tags/{kind}-*:refs/tags/{kind}-*" for kind in ("round", "stint", "plugins")]


def origin(git: Git) -> str | None:
    return git("config", "--default=", "--get", "remote.origin.url").strip() or None


def set_origin(git: Git, url: str) -> None:
    if Path(url).expanduser().exists():
        url = str(Path(url).expanduser().resolve())
    _approach(url)
    if url != origin(git):
        git("update-ref", "-d", PUBLISHED)
        git("config", "--", "remote.origin.url", url)


def check_origin(git: Git, mirror: Git) -> None:
    """A purge must be able to replace what is there, so nothing but our own may be there."""
    if set(_listed(git, "refs/heads/*")) - {git.head(), git.head(PUBLISHED), mirror.head()}:
        raise InputError(
            "The Git remote holds commits that this history did not put there, so nothing was"
            " pushed. Give each run an empty repository, or pull first."
        )


def publish(git: Git, mirror: Git) -> None:
    """The mirror's commits go, to the origin of `git`."""
    url = str(origin(git))

    def push(*refs: str) -> None:
        mirror("push", "--quiet", "--force", "--", url, *refs, failure=_unreachable("push to"))

    mirror("repack", "-adq")
    push(MAIN, *TAGS)
    if _listed(git, "HEAD") != [mirror.head()]:
        push(f"{MAIN}:refs/heads/master")  # what `git init --bare` makes clones look for
    git("fetch", "--quiet", "--no-tags", str(mirror.root / ".git"), f"+{MAIN}:{PUBLISHED}")


def fetch_news(git: Git) -> bool:
    """Whether anything has been published since we last looked. If so, it is INCOMING."""
    _approach(str(origin(git)))
    refs = f"+{MAIN}:{INCOMING}"
    # Without --refmap, Git would move PUBLISHED too, wherever the origin has a usual refspec.
    git("fetch", "--quiet", "--no-tags", "--refmap=", "origin", refs, failure=_unreachable("read"))
    if git.head(INCOMING) in (git.head(), git.head(PUBLISHED)):
        return False
    if not git("ls-tree", INCOMING, POINTER_FILE):
        raise InputError("The Git remote is not the history of a fedfill run.")
    return True


def adopt_news(git: Git) -> None:
    git("fetch", "--quiet", "origin", *TAGS, failure=_unreachable("read"))
    for ref in (MAIN, PUBLISHED):
        git("update-ref", ref, INCOMING)
    git.check_out()


def _listed(git: Git, pattern: str) -> list[str]:
    _approach(str(origin(git)))
    return git("ls-remote", "origin", pattern, failure=_unreachable("read")).split()[::2]


def _approach(url: str) -> None:
    if re.match(r"(?!file:)\w+://", url):
        hosts.approach("The Git remote", url)
    else:
        hosts.announce("The Git remote", url)


def _unreachable(verb: str) -> str:
    return f"Cannot {verb} the Git remote. Check its address and your access. Nothing is lost."
