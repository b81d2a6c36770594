"""The data of a simulated federation: what each client holds, and the coordinator's test set."""

import logging
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from fedfill.data.classes import ClassMap
from fedfill.data.dataset import Dataset, decode_entries
from fedfill.data.partition import partition
from fedfill.data.sources import list_entries
from fedfill.errors import InputError
from fedfill.settings import Settings

logger = logging.getLogger(__name__)


class Holdings(BaseModel):
    """A simulated client's real images."""

    domains: list[str]
    train: list[int]  # by class
    validation: int


@dataclass(frozen=True)
class ClientData:
    train: Dataset
    validation: Dataset


@dataclass(frozen=True)
class SimulatedData:
    classes: ClassMap
    clients: dict[str, ClientData]
    test: Dataset
    fingerprint: str
    skipped: int  # unreadable images

    def holdings(self) -> dict[str, Holdings]:
        return {
            name: Holdings(
                domains=sorted({*data.train.domains, *data.validation.domains}),
                train=np.bincount(data.train.labels, minlength=len(self.classes)).tolist(),
                validation=len(data.validation),
            )
            for name, data in self.clients.items()
        }


def read_splits(settings: Settings) -> tuple[ClassMap, Dataset, Dataset, int]:
    """The classes, the training and test data, and how many images were skipped."""
    data, size = settings.data, settings.model.image_size
    entries = list_entries(data.train)
    classes = ClassMap.from_labels((entry.label for entry in entries), data.classes)
    train = decode_entries(data.train, entries, classes, size, data.skip_unreadable)
    listed = len(entries)
    if data.test is None:
        is_test = train.held_out(data.test_fraction, "test")
        train, test = train[~is_test], train[is_test]
        if not len(test):
            raise InputError(f"{data.train} is too small to set test data aside. Give data.test.")
    else:
        entries = list_entries(data.test)
        listed += len(entries)
        test = decode_entries(data.test, entries, classes, size, data.skip_unreadable)
        if shared := np.isin(test.digests, train.digests).sum():
            logger.warning("%d test images are also in the training data", shared)
    return classes, train, test, listed - len(train) - len(test)


def simulate(settings: Settings) -> SimulatedData:
    classes, train, test, skipped = read_splits(settings)
    held_back = train.held_out(settings.data.validation_fraction, "validation")
    shares = partition(train.labels, train.domains, settings.clients, settings.seed)
    clients = {
        name: ClientData(train[rows[~held_back[rows]]], train[rows[held_back[rows]]])
        for name, rows in shares.items()
    }
    fingerprint = f"{train.fingerprint()}-{test.fingerprint()}"
    return SimulatedData(classes, clients, test, fingerprint, skipped)
