"""A site's own folder, with its log, its preview and its decoded images."""

from pathlib import Path

from fedfill.base.errors import InputError

CACHE_FOLDER = "cache"


def make_home(home: Path) -> None:
    """Only its owner can read it, and Git takes nothing from it."""
    ignored = home / ".gitignore"
    if home.is_file() or (ignored.exists() and ignored.read_bytes().split() != [b"*"]):
        raise InputError(f"{home} is in other use. Give the site a folder of its own, with --home.")
    home.mkdir(0o700, parents=True, exist_ok=True)
    home.chmod(0o700)
    ignored.write_text("*\n")
