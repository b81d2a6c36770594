"""A run in progress: its settings, data and models, loaded once per process."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from fedfill.data.simulation import SimulatedData, simulate
from fedfill.errors import InputError
from fedfill.federation.client import Operation
from fedfill.hardware import choose_device
from fedfill.pool.ledger import Ledger
from fedfill.settings import Settings
from fedfill.storage.message import Message
from fedfill.storage.run_folder import RunFolder
from fedfill.synthesis.backends import Backends
from fedfill.training.classifier import Classifier


@dataclass(frozen=True)
class Method:
    """What the spine needs to know of a method. Its server steps are wired in its round flow."""

    operations: Mapping[str, Operation]
    # Loads the models that rounds will need, and returns digests of any that shape the result.
    prepare: Callable[["Run"], dict[str, str]]
    initial_state: Callable[["Run"], Message]
    # Writes the final model from the last checkpoint, and returns entries for summary.json.
    export: Callable[["Run", Message], dict[str, Any]]
    # Settings sections that the method never reads, and that may therefore change on resuming.
    ignores: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    settings: Settings
    method: Method
    data: SimulatedData
    classifier: Classifier
    backends: Backends
    ledger: Ledger = field(default_factory=Ledger)  # advanced as each round opens

    @classmethod
    def load(cls, folder: RunFolder, settings: Settings, method: Method) -> Self:
        """Read the data and build the classifier. Nothing is written."""
        device = choose_device(settings.device)
        data = simulate(settings)
        if not any(len(client.train) for client in data.clients.values()):
            raise InputError("No client is left with an image to train on. Give more data.")
        classifier = Classifier.initial(settings, data.classes, device)
        backends = Backends(settings, data.classes, device)
        return cls(folder, settings, method, data, classifier, backends)


# Tasks are given a folder's name and find the loaded run here.
OPEN_RUNS: dict[str, Run] = {}
