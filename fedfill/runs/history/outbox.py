"""Where this machine's owner has pushed a history, and what went there. It is never pushed."""

from contextlib import suppress
from typing import Literal, Self

from pydantic import BaseModel

from fedfill.runs.history import publishing
from fedfill.runs.history.repository import History
from fedfill.runs.run_folder import HISTORY_FOLDER, RunFolder
from fedfill.settings.sharing import SharingSettings
from fedfill.storage.store import DamagedError

OUTBOX_FILE = f"{HISTORY_FOLDER}/.dvc/outbox.json"


class Outbox(BaseModel):
    format: Literal[1] = 1
    remotes: list[str] = []  # the latest first. A pulled history also lists its author's
    git: str | None = None
    shared: SharingSettings = SharingSettings()  # at the last push
    sent: list[str] = []  # the MD5s of all that the remotes may have got
    head: str | None = None  # the commit here, from which the published one was made
    purges: int = 0  # how many the remotes have been cleared of
    checkpoints: dict[str, str] = {}  # the MD5 of each one's redacted copy, which outlasts it

    @classmethod
    def read(cls, folder: RunFolder, history: History) -> Self:
        with suppress(DamagedError):
            return folder.load(OUTBOX_FILE, cls)
        if not history.remotes or history.git.head(publishing.INCOMING):
            return cls()
        # Without the record, everything may have gone to every remote.
        urls, git = [remote.url for remote in history.remotes], publishing.origin(history.git)
        return cls(remotes=urls, git=git, sent=sorted(history.names()))

    def save(self, folder: RunFolder) -> None:
        folder.save(OUTBOX_FILE, self)
