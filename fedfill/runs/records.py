"""The JSON files of a run folder. docs/formats.md describes them."""

from collections.abc import Collection, Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from fedfill.data.classes import ClassMap
from fedfill.data.holdings import Holdings
from fedfill.data.modality import Modality
from fedfill.modalities.registry import AUDIO, IMAGE, TEXT
from fedfill.training.tally import Tally

RunId = Annotated[str, Field(pattern=r"^[0-9a-f]{8,64}$")]
# The ε that a client has spent on each, and the weights' δ. None is for what left unprotected.
Guarantee = dict[
    Literal["captions", "weights", "delta"], Annotated[float, Field(ge=0, le=1e6)] | None
]


class ForkPoint(BaseModel):
    run: str
    round: int


class Change(BaseModel):
    """Of a run's data, classes or sites, after which it went on."""

    first_round: int
    after_round: int  # whose state that round took up; 0 for the one before any round
    pool_round: int | None = None  # and whose pool, unless it was the last round's
    classes: tuple[str, ...]  # as they were until then
    left: list[str] = []  # the sites that it forgot
    gone: list[str] = []  # simulated clients that the data no longer had
    earlier_model: int | None = None  # the round after which the replaced model was exported

    @property
    def undone(self) -> range:
        """The rounds that a site which left may have shaped."""
        return range(self.after_round + 1, self.first_round if self.left else 0)


class RunRecord(BaseModel):
    """run.json: what the run works on. Only a `Change` alters it."""

    format: Literal[1] = 1
    kind: str  # of its model
    id: str  # by which sites know the run, wherever its folder moves
    classes: ClassMap
    clients: dict[str, Holdings]  # the simulated ones at the start; manifests list all others
    images_skipped: int
    inputs: dict[str, str]  # digests of the data, and of a gallery
    code: str
    forked_from: ForkPoint | None = None
    # The ids of the runs whose model it started from, and how many rounds each had by then.
    ancestors: dict[RunId, int] = Field({}, exclude_if=lambda runs: not runs)
    changes: list[Change] = Field([], exclude_if=lambda changes: not changes)

    @property
    def begun(self) -> int:
        """The first round since the last change."""
        return self.changes[-1].first_round if self.changes else 1

    @property
    def founded(self) -> int:
        """The last round that began with an untrained model."""
        return max((each.first_round for each in self.changes if not each.after_round), default=1)

    def classes_in(self, number: int) -> tuple[str, ...]:
        """Those by which that round's weights and counts go."""
        later = (each.classes for each in self.changes if each.first_round > number)
        return next(later, self.classes.names)

    def adds_classes(self, number: int) -> bool:
        return not {*self.classes_in(number)} <= {*self.classes_in(number - 1)}

    def is_undone(self, number: int) -> bool:
        return any(number in each.undone for each in self.changes)

    @property
    def data_kind(self) -> Modality:
        return {"audio": AUDIO, "system": TEXT}.get(self.kind.partition("-")[0], IMAGE)


class PoolChange(BaseModel):
    """What a round did to the pool. No file repeats the whole pool for every round."""

    added: dict[str, str] = {}  # each new image's id and class, oldest first
    reused: list[str] = []
    delivered: dict[str, list[str]] = {}  # by client
    dropped: list[str] = []  # for being beyond their class's cap
    withdrawn: list[str] = []  # from the pool and from clients, by a ban, a purge or a rewind
    restored: list[str] = []  # to the pool, by a rewind or by the lifting of a ban
    returned: list[str] = Field([], exclude_if=lambda ids: not ids)  # no longer withdrawn
    bans: list[str] = []  # those that took effect, and likewise their lifts
    size: int = 0


class NoisedScore(BaseModel):
    """Of all clients together, under an ε. A patient counts once."""

    accuracy: float
    margin: float  # two deviations of the noise on it


class RoundRecord(BaseModel):
    """rounds/NNNN/manifest.json. Writing it is what makes the round count."""

    format: Literal[1] = 1
    round: int
    cohort: list[str]
    excluded: dict[str, str]  # client, and why its update was left out
    skipped: bool  # no update was usable, so the model stayed as it was
    secure: bool = False  # whether its sums were
    accuracy: float | None  # on the test data, or without any on the validation data
    validation: dict[str, tuple[int, int]] = {}  # by client: images right, and images held back
    # Where labels are several, likewise of each. Few answers may be right in all of them.
    by_label: dict[str, Tally] = Field({}, exclude_if=lambda tallies: not tallies)
    noised_validation: NoisedScore | None = Field(None, exclude_if=lambda score: score is None)
    holdings: dict[str, Holdings] = {}  # of clients that are new, or whose data changed
    privacy: dict[str, Guarantee] = {}  # by client, in all, of what it sent in this round
    incidents: list[str] = []
    seconds: float
    seconds_by_step: dict[str, float]
    synthetic_share: float = 0  # of the images that clients trained on
    training_loss: float | None = None  # the mean over those, while they did
    diversity: float | None = None  # of the clients' updates
    bytes_down: int | None = None  # to clients
    bytes_up: int | None = None
    peak_memory: int | None = None  # of the coordinator, with its simulated clients, in bytes
    peak_gpu_memory: int | None = None
    checkpoint: str | None = None  # its seal, by which a repair finds it among the history's files
    pool: PoolChange
    details: dict[str, Any] = {}  # the method's own

    @property
    def scorers(self) -> set[str]:
        """Noised counts are those of nobody in particular."""
        return {""} if self.noised_validation else set(self.validation)

    @property
    def validation_accuracy(self) -> float | None:
        return share_right(self.validation.values())

    def merit(self, clients: Collection[str]) -> float | None:
        """What rounds are compared by: the accuracy, or with several labels the balanced one."""
        if clients and self.by_label:
            return Tally.total(self.by_label[name] for name in clients).balanced_accuracy
        return share_right(self.validation[name] for name in clients)


def share_right(counts: Iterable[tuple[int, int]]) -> float | None:
    right, seen = map(sum, zip((0, 0), *counts, strict=True))
    return right / seen if seen else None
