"""A new run that begins where another was after some round."""

from dataclasses import dataclass

from fedfill.base.errors import InputError
from fedfill.engine.method import method_of
from fedfill.runs import usage
from fedfill.runs.changes import clients_ever
from fedfill.runs.damage import find_faults, refuse, round_of
from fedfill.runs.history.pairing import own_history
from fedfill.runs.pool.ledger import Ledger
from fedfill.runs.records import Change, ForkPoint, RunRecord
from fedfill.runs.run_folder import (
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
from fedfill.runs.versions import checkpoint
from fedfill.settings import Settings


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
        begun = max((each.first_round for each in self._changes()), default=1)
        if settings.rounds < self.round - begun + 1:
            raise InputError(f"rounds is {settings.rounds}, but the fork starts at {self.round}.")
        require_continuation(settings, self.parent.settings())

    def start(self, folder: RunFolder, settings: Settings, record: RunRecord) -> None:
        """Fill the run's folder. Round 1's manifest comes last, and makes all the rounds count."""
        if record.classes.names != self.parent.record().classes_in(self.round):
            raise InputError("A fork must have the classes of its parent, in the same order.")
        state = checkpoint(self.parent, self.round)
        folder.make_private()
        parent = self.parent.record()
        ancestors = parent.ancestors | {parent.id: self.round}
        past = {"ancestors": ancestors, "changes": (changes := self._changes())}
        begun = {"clients": parent.clients} if changes else {}  # by the classes of that time
        folder.save(RUN_FILE, record.model_copy(update=past | begun))
        usage.inherit(self.parent, folder, ancestors)
        folder.save_settings(settings)
        folder.write(round_file(self.round, CHECKPOINT_FILE), state)
        for path in filter(self.parent.exists, self._inherited()):
            folder.write(path, self.parent.read_intact(path))

    def _changes(self) -> list[Change]:
        """The models that those replaced stay with the parent."""
        until_then = (c for c in self.parent.record().changes if c.first_round <= self.round)
        return [each.model_copy(update={"earlier_model": None}) for each in until_then]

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
        paths += self.parent.kept_by(sorted(clients_ever(self.parent)))
        for number in range(self.round, 0, -1):
            paths.append(pool_file(number))
            paths += [round_file(number, name) for name in (PROMPTS_FILE, MANIFEST_FILE)]
        return paths


def require_continuation(settings: Settings, earlier: Settings) -> None:
    method = method_of(settings)
    if method.form() != method_of(earlier).form():
        raise InputError(
            "A run goes on from the earlier one's checkpoint, so the model, its image_size, audio,"
            " the use of GroupNorm and the shape of any prompts must stay as they were. When you"
            " switch tuning on, add --set tuning.group_norm=false."
        )
    method.require_continuation(earlier)
