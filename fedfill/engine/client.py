"""Client operations, and what they can see. A simulated client and a site run the very same."""

import re
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Generic, TypeVar

import numpy as np

from fedfill.base.hardware import ALL_THREADS
from fedfill.base.seeds import derive_seed
from fedfill.data.dataset import Dataset, Samples
from fedfill.data.holdings import ClientData
from fedfill.engine.payload import Payload
from fedfill.runs.privacy.accounting import Books
from fedfill.runs.privacy.budget import PrivacyBudget
from fedfill.secure.partner import Member
from fedfill.settings import Settings
from fedfill.storage.store import Store
from fedfill.synthesis.backends import Backends
from fedfill.training.classifier import Classifier

JOIN, RESTOCK = "join", "restock"  # the engine's own calls to a site

Request = TypeVar("Request", bound=Payload)
Reply = TypeVar("Reply", bound=Payload)


@dataclass(frozen=True)
class Limits:
    """From a site's policy."""

    least_count: int = 1  # of the real images that a reply rests on
    counted: Sequence[bool] | None = None  # the classes that have it in a secure sum's total
    # Whether counts of right answers may leave: by themselves, in a secure sum, and with noise.
    scores: bool = True
    pooled_scores: bool = True
    noised_scores: bool = True
    draws: int = 1  # of noise on one image's features
    least_noise: float = 0  # on them
    critic_model: str | None = None  # a second language model, which may see its questions


@dataclass(frozen=True)
class Client:
    name: str
    round: int
    data: ClientData[Any]
    state: Store  # its own, for this run
    settings: Settings
    network: Classifier | None  # without weights, which come with each request
    backends: Backends
    budget: PrivacyBudget  # at a site, of all runs
    simulated: bool = True
    test: Any = None  # a site's own part, which only scores a run's final model
    limits: Limits = field(default_factory=Limits)
    member: Member = field(default_factory=Member)
    # Its validation and test parts, where those above are empty as it tells no score by itself.
    held_back: tuple[Any, Any] | None = None

    @property
    def classifier(self) -> Classifier:
        assert self.network, "the method has no blueprint"
        return self.network

    @property
    def books(self) -> Books:
        return Books(self.budget, self.settings, len(self.data.train))

    def countable(self) -> Dataset:
        """Its training samples of the classes that have the least count."""
        real: Dataset = self.data.train
        enough = self.limits.counted or np.bincount(real.labels) >= self.limits.least_count
        return real[np.asarray(enough, bool)[real.labels]]

    def seed(self, purpose: str) -> int:
        return derive_seed(self.settings.seed, self.round, self.name, purpose)

    def private_seed(self, purpose: str) -> int:
        """The coordinator knows the run's seed, and could subtract any noise drawn from it."""
        return self.seed(purpose) if self.simulated else secrets.randbits(128)


class Reveals(StrEnum):
    """What a reply tells of a client's data. A site's policy has a say on each."""

    WEIGHTS = "trained weights"
    COUNTS = "counts of samples by class"
    SCORES = "counts of right answers on held-back samples"
    GAPS = "the classes on which its model is weak"
    CAPTIONS = "captions"
    SUMS = "sums of features"
    FEATURES = "features of single samples"
    TEXT = "text written from its examples"


@dataclass(frozen=True)
class Summed(Generic[Request, Reply]):
    """What makes replies fit for a secure sum. They must hold only numbers, which add up."""

    zero: Callable[[Classifier, Settings, Request], Reply]  # of the form that all have
    samples: Callable[[Client], Samples] = lambda client: client.data.train  # that one rests on
    by_class: bool = False  # whether it has a part for each class, of what is `countable`
    afresh: bool = False  # whether it also rests on the round's random draws
    # Whether it gets noise and is charged to ε. No patient may then move it further than 1.
    noised: bool = False
    # The operation and request of a plainer sum that follows from it. Either repeats the other.
    gist: Callable[[Request], tuple[str, Payload]] | None = None

    def layers(self, classifier: Classifier) -> int:
        """In how many parts a sample is: with several labels, among those with or without each."""
        blueprint = classifier.blueprint
        return len(blueprint.classes) if self.by_class and blueprint.multi_label else 1


@dataclass(frozen=True)
class ClientOp(Generic[Request, Reply]):
    name: str
    answer: Callable[[Client, Request], Reply]
    request: type[Request]
    reply: type[Reply]
    reveals: tuple[Reveals, ...]
    keeps_epsilon: bool = False  # whether it charges what it reveals to an ε, where one is set
    # What a site whose policy forbids it says instead. Without it, that site stays out of the run.
    declined: Reply | None = None
    # A quicker way for a stack of simulated clients to answer one request.
    together: Callable[[Sequence[Client], Request], Iterable[Reply]] | None = None
    summed: Summed[Request, Reply] | None = None
    secure_only: bool = False  # in other runs, an earlier operation of its name counts

    def __post_init__(self) -> None:
        if self.name in (JOIN, RESTOCK) or not re.fullmatch("[a-z_]{1,40}", self.name):
            raise ValueError(f"No site could be asked to {self.name!r}. Use up to 40 of a-z and _.")

    @property
    def only_scores(self) -> bool:
        return self.reveals == (Reveals.SCORES,)

    @property
    def escapes_epsilon(self) -> list[Reveals]:
        """Scores aside, which have a rule of their own."""
        return [] if self.keeps_epsilon else [r for r in self.reveals if r != Reveals.SCORES]


AnyOp = ClientOp[Any, Any]


def client_threads(settings: Settings) -> int:
    return settings.threads or max(1, ALL_THREADS // 2)
