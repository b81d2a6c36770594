"""What a client operation can see. A simulated client and a real site differ only in transport."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fedfill.data.holdings import ClientData
from fedfill.hardware import ALL_THREADS
from fedfill.privacy.books import Books
from fedfill.seeds import derive_seed
from fedfill.settings import Settings
from fedfill.storage.message import Message
from fedfill.storage.store import Store
from fedfill.synthesis.backends import Backends
from fedfill.training.classifier import Classifier


@dataclass(frozen=True)
class Equipped:
    # The architecture, as weights come with each request. None where the model is a text.
    network: Classifier | None

    @property
    def classifier(self) -> Classifier:
        assert self.network, "only methods with weights may ask for it"
        return self.network


@dataclass(frozen=True)
class Limits:
    """From a site's policy."""

    least_count: int = 1  # of the real images that a reply rests on
    draws: int = 1  # of noise on one image's features


@dataclass(frozen=True)
class Client(Equipped):
    name: str
    round: int
    data: ClientData[Any]
    state: Store  # its own, for this run
    settings: Settings
    backends: Backends
    books: Books  # at a site, of all runs
    simulated: bool = True
    test: Any = None  # a site's own part, which only scores a run's final model
    limits: Limits = field(default_factory=Limits)

    def seed(self, purpose: str) -> int:
        return derive_seed(self.settings.seed, self.round, self.name, purpose)

    def private_seed(self, purpose: str) -> int:
        """The coordinator knows the run's seed, and could subtract any noise drawn from it."""
        return self.seed(purpose) if self.simulated else secrets.randbits(128)


def client_threads(settings: Settings) -> int:
    return settings.threads or max(1, ALL_THREADS // 2)


Operation = Callable[[Client, Message], Message]
