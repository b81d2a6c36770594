"""What a Dask worker does. It loads a run's data and models once."""

import secrets
import threading
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import torch

from fedfill.base.errors import InputError
from fedfill.base.hardware import choose_device, in_turn, use_threads
from fedfill.data.classes import ClassMap
from fedfill.engine import loading
from fedfill.engine.client import client_threads
from fedfill.engine.run import Loaded
from fedfill.engine.sides import kept_apart
from fedfill.engine.transports.cluster import ClusterCall, message_file
from fedfill.engine.transports.simulated import answers
from fedfill.runs.run_folder import RunFolder
from fedfill.storage.mailbox.listener import RefusalError
from fedfill.storage.message import Message
from fedfill.synthesis.generators.drawing import Drawing, Order, Origin
from fedfill.synthesis.generators.job import Job

if TYPE_CHECKING:
    from fedfill.synthesis.generators.worker import Worker

_loading, _drawing = threading.Lock(), threading.Lock()


@dataclass(frozen=True)
class RunOnCluster:
    """One opening of a run. The next may have other settings or data."""

    folder: str
    token: str
    fingerprint: str
    classes: ClassMap
    apart_from: tuple[tuple[str, int], ...] = ()  # as in the run's `Start`


def answer(opened: RunOnCluster, call: ClusterCall) -> dict[str, str]:
    device = _device(opened.folder, opened.token)
    with _loading, in_turn(device):
        run = _loaded(opened.folder, opened.token, opened.apart_from)
    if run.data.fingerprint != opened.fingerprint:
        raise InputError("A Dask worker finds other data than the coordinator. Put the data on S3.")
    use_threads(client_threads(run.settings))
    folder = RunFolder(opened.folder)
    op = run.operations[call.operation]
    read = cache(lambda file: op.request.from_message(Message.read(folder, file)))
    requests = {name: read(file) for name, file in call.requests.items()}
    with in_turn(device):
        return {
            name: reply.to_message().write(folder, message_file(call.round, secrets.token_hex(8)))
            for name, reply in answers(run, folder, call.round, op, requests, call.stacks)
        }


def draw(opened: RunOnCluster, origin: Origin, orders: list[Order]) -> list[Drawing]:
    with _drawing, in_turn(_device(opened.folder, opened.token)):
        worker = _worker(opened.folder, opened.token)
        try:
            return worker.draw(Job(origin=origin, classes=opened.classes, orders=orders))
        except RefusalError as error:
            raise InputError(str(error)) from None


@lru_cache(maxsize=1)
def _device(folder: str, token: str) -> torch.device:
    return choose_device(RunFolder(folder).settings().device)


@lru_cache(maxsize=1)
def _loaded(folder: str, token: str, apart_from: tuple[tuple[str, int], ...]) -> Loaded:
    run = RunFolder(folder)
    return kept_apart(loading.load(run.settings()), run, dict(apart_from))


@lru_cache(maxsize=1)
def _worker(folder: str, token: str) -> "Worker":
    from fedfill.synthesis.generators.sounds import PIPELINES
    from fedfill.synthesis.generators.worker import Worker

    settings = RunFolder(folder).settings()
    pipeline = PIPELINES[settings.data.kind]
    return Worker(pipeline(settings.generator, _device(folder, token), speed=settings.speed))
