"""A new run that begins where another was after some round."""

import shutil
from dataclasses import dataclass

from fedfill.errors import InputError
from fedfill.federation.run import Run
from fedfill.pool.ledger import Ledger
from fedfill.pool.versions import checkpoint
from fedfill.settings import Settings
from fedfill.storage.records import ForkPoint, RunRecord
from fedfill.storage.run_folder import (
    BANS_FOLDER,
    CHECKPOINT_FILE,
    MANIFEST_FILE,
    PROMPTS_FILE,
    PURGES_FOLDER,
    RUN_FILE,
    RunFolder,
    pool_file,
    round_file,
)


@dataclass(frozen=True)
class Fork:
    parent: RunFolder
    round: int

    @property
    def point(self) -> ForkPoint:
        return ForkPoint(run=self.parent.path.name, round=self.round)

    def check(self, settings: Settings) -> None:
        self.parent.require_round(self.round)
        if settings.rounds < self.round:
            raise InputError(f"rounds is {settings.rounds}, but the fork starts at {self.round}.")
        if _network(settings) != _network(self.parent.settings()):
            raise InputError(
                "A fork goes on from its parent's weights, so model.name, model.image_size and"
                " the use of GroupNorm must stay as they were. When you switch tuning on, add"
                " --set tuning.group_norm=false."
            )

    def start(self, run: Run, record: RunRecord) -> None:
        """Fill the run's folder, whole or not at all."""
        if record.classes.names != self.parent.record().classes.names:
            raise InputError("A fork must have the classes of its parent, in the same order.")
        out = run.folder.path
        draft = out.with_name(f".{out.name}.fork")
        shutil.rmtree(draft, ignore_errors=True)
        try:
            self._copy(RunFolder(draft), run, record)
            draft.replace(out)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _copy(self, draft: RunFolder, run: Run, record: RunRecord) -> None:
        draft.write(round_file(self.round, CHECKPOINT_FILE), checkpoint(self.parent, self.round))
        draft.save(RUN_FILE, record)
        draft.save_settings(run.settings)
        for path in filter(self.parent.exists, self._inherited()):
            draft.write(path, self.parent.read(path))

    def _inherited(self) -> list[str]:
        """Bans count as far as they had taken effect by then. A purge always does."""
        paths = [f"{BANS_FOLDER}/{name}" for name in Ledger().advance(self.parent, self.round).bans]
        paths += [f"{PURGES_FOLDER}/{name}" for name in (self.parent / PURGES_FOLDER).names()]
        for number in range(1, self.round + 1):
            paths += [round_file(number, name) for name in (MANIFEST_FILE, PROMPTS_FILE)]
            paths.append(pool_file(number))
        return paths


def _network(settings: Settings) -> tuple[str, int, bool]:
    return settings.model.name, settings.model.image_size, settings.tuning.uses_group_norm
