"""A new run that begins where another was after some round."""

from dataclasses import dataclass

from fedfill.data.media import medium_of
from fedfill.errors import InputError
from fedfill.pool.ledger import Ledger
from fedfill.pool.versions import checkpoint
from fedfill.settings import Settings
from fedfill.storage.damage import find_faults, refuse, round_of
from fedfill.storage.history.pairing import own_history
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
        return ForkPoint(run=self.parent.name, round=self.round)

    def check(self, settings: Settings) -> None:
        self._require_intact()
        if not 1 <= self.round <= self.parent.whole_rounds():
            self.parent.require_round(self.round)
        if self.parent.record().inputs.get("withheld") == "captions":
            raise InputError(
                f"{self.parent.url} was shared with its captions withheld, so it cannot be forked."
                " Ask its owner to push with --captions."
            )
        if settings.rounds < self.round:
            raise InputError(f"rounds is {settings.rounds}, but the fork starts at {self.round}.")
        if network_of(settings) != network_of(self.parent.settings()):
            raise InputError(
                "A fork goes on from its parent's weights, so the model, its image_size,"
                " audio, the use of GroupNorm and the shape of FedMGP's prompts must stay as they"
                " were. When you switch tuning on, add --set tuning.group_norm=false."
            )
        if settings.warm_start.enabled and not self.parent.settings().warm_start.enabled:
            raise InputError("A warm start comes before round 1, so a fork cannot add one.")

    def start(self, folder: RunFolder, settings: Settings, record: RunRecord) -> None:
        """Fill the run's folder. Round 1's manifest comes last, and makes all the rounds count."""
        if record.classes.names != self.parent.record().classes.names:
            raise InputError("A fork must have the classes of its parent, in the same order.")
        state = checkpoint(self.parent, self.round)
        folder.make_private()
        folder.save(RUN_FILE, record)
        folder.save_settings(settings)
        folder.write(round_file(self.round, CHECKPOINT_FILE), state)
        for path in filter(self.parent.exists, self._inherited()):
            folder.write(path, self.parent.read_intact(path))

    def _require_intact(self) -> None:
        """Without a history to repair them from, a fork is the way past damaged later rounds."""
        faults = find_faults(self.parent, history := own_history(self.parent))
        if not history.git.head():
            faults = [fault for fault in faults if round_of(fault.path) <= self.round]
        refuse(self.parent, faults)

    def _inherited(self) -> list[str]:
        """Bans count as far as they had taken effect by then. A purge always does."""
        paths = [f"{BANS_FOLDER}/{name}" for name in Ledger().advance(self.parent, self.round).bans]
        paths += [f"{PURGES_FOLDER}/{name}" for name in (self.parent / PURGES_FOLDER).names()]
        paths += self.parent.kept_by(self.parent.record().clients)
        for number in range(self.round, 0, -1):
            paths.append(pool_file(number))
            paths += [round_file(number, name) for name in (PROMPTS_FILE, MANIFEST_FILE)]
        return paths


def network_of(settings: Settings) -> tuple[object, ...]:
    """What decides the form of a checkpoint."""
    if settings.method == "fedtextgrad":
        return settings.method, settings.fedtextgrad.merge == "none"
    if settings.method == "fedmgp":
        own = settings.fedmgp
        return own.model, own.groups, own.length, own.modalities, own.slots
    return settings.model.name, settings.model.code, medium_of(settings), settings.uses_group_norm
