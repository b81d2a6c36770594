"""Deleting the checkpoints that a run no longer keeps."""

from dataclasses import dataclass, field

from fedfill.runs.history.repository import History
from fedfill.runs.run_folder import CHECKPOINT_FILE, RunFolder, round_file

WORTH_A_LISTING = 10  # on S3, where one listing is quicker than many requests


@dataclass
class Retention:
    """It looks at every round once, and from then on only at the new ones and those it spared."""

    _read: int = 0  # the last round of the history that it has seen
    _in_history: list[str] = field(default_factory=list)  # by name, the oldest first
    _cleared: int = 0  # the last round of the folder that it has seen
    _in_folder: set[int] = field(default_factory=set)

    def thin_history(self, history: History, keep: int) -> None:
        new = history.checkpoints(after=self._read)
        names = [*self._in_history, *new.values()]
        for name in set(names[:-keep]) - set(names[-keep:]):  # a skipped round repeats a name
            history.objects.remove(name)
        self._read, self._in_history = max(new, default=self._read), names[-keep:]

    def thin_folder(self, folder: RunFolder, best: int | None) -> None:
        """The latest stays too."""
        done = folder.rounds_done()
        held = self._in_folder.union(range(self._cleared + 1, done + 1))
        keys = {round_file(number, CHECKPOINT_FILE) for number in held - {best, done}}
        if folder.s3 and len(keys) > WORTH_A_LISTING:
            keys.intersection_update(folder.files("rounds"))
        for key in keys:
            folder.discard(key)
        self._cleared, self._in_folder = done, held & {best, done}
