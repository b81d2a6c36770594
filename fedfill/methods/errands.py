"""What a Dask worker does. It loads a run's data and models once."""

import secrets
import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from fedfill.data.classes import ClassMap
from fedfill.errors import InputError
from fedfill.exchange.listener import RefusalError
from fedfill.federation import loading
from fedfill.federation.client import client_threads
from fedfill.federation.cluster import Errand, mail_file
from fedfill.federation.run import Workshop
from fedfill.federation.simulated import answers
from fedfill.hardware import choose_device, use_threads
from fedfill.methods.registry import METHODS
from fedfill.storage.message import Message
from fedfill.storage.run_folder import RunFolder
from fedfill.synthesis.generators.drawing import Drawing, Order, Origin
from fedfill.synthesis.generators.job import Job

if TYPE_CHECKING:
    from fedfill.synthesis.generators.worker import Worker

_loading, _drawing = threading.Lock(), threading.Lock()


@dataclass(frozen=True)
class Opened:
    """One opening of a run. The next may have other settings or data."""

    folder: str
    token: str
    fingerprint: str
    classes: ClassMap


def answer(opened: Opened, errand: Errand) -> dict[str, str]:
    with _loading:
        run = _workshop(opened.folder, opened.token)
    if run.data.fingerprint != opened.fingerprint:
        raise InputError("A Dask worker finds other data than the coordinator. Put the data on S3.")
    use_threads(client_threads(run.settings))
    folder = RunFolder(opened.folder)
    read = lru_cache(maxsize=1)(lambda file: Message.read(folder, file))
    replies = answers(
        run, folder, errand.round, errand.operation, errand.requests, errand.stacks, read
    )
    return {n: r.write(folder, mail_file(errand.round, secrets.token_hex(8))) for n, r in replies}


def draw(opened: Opened, origin: Origin, orders: list[Order]) -> list[Drawing]:
    with _drawing:
        worker = _worker(opened.folder, opened.token)
        try:
            return worker.draw(Job(origin=origin, classes=opened.classes, orders=orders))
        except RefusalError as error:
            raise InputError(str(error)) from None


@lru_cache(maxsize=1)
def _workshop(folder: str, token: str) -> Workshop:
    settings = RunFolder(folder).settings()
    return loading.load(settings, METHODS[settings.method])


@lru_cache(maxsize=1)
def _worker(folder: str, token: str) -> "Worker":
    from fedfill.synthesis.generators.sounds import PIPELINES
    from fedfill.synthesis.generators.worker import Worker

    settings = RunFolder(folder).settings()
    pipeline = PIPELINES[settings.data.kind]
    return Worker(
        pipeline(settings.generator, choose_device(settings.device), speed=settings.speed)
    )
