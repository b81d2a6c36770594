"""The time and the disk that a run would take. Times come from one small real batch."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedfill.data.dataset import Dataset
from fedfill.data.disk_cache import MOST_BYTES_IN_MEMORY
from fedfill.engine.forecast import Forecast
from fedfill.engine.run import Loaded
from fedfill.training.local import train_locally

BATCH = 16
PAGE = 4096  # of SQLite, in which a vector mostly has one to itself


@dataclass(frozen=True)
class Duration:
    """In seconds, but for the counts."""

    samples: int = 0  # that go through a frozen backbone
    unembedded: int = 0  # of those, the ones that its cache lacks
    embedding: float = 0
    server: float = 0  # its training on synthetic samples
    each_round: float = 0  # with the largest clients, and the scoring


@dataclass(frozen=True)
class Space:
    """In bytes. The first two lie in the cache, and the others in the run's folder."""

    decoded: int
    features: int
    checkpoints: int
    model: int


def duration(run: Loaded, forecast: Forecast) -> Duration:
    """Of simulated clients, as if they took turns on all of this machine's threads."""
    model, settings, parts = run.classifier, run.settings, _parts(run)
    own = sorted((each.train for each in run.data.clients.values()), key=len, reverse=True)
    batch = own[0][np.arange(min(BATCH, len(own[0])))]
    uncompiled = model.speed.model_copy(update={"compile": False})  # compiling takes minutes
    live = replace(model.with_weights(model.weights()), caches=False, speed=uncompiled)
    scoring = _seconds_each(lambda some: live.logits(some.pixels), batch)
    found = Duration()
    if model.backbone:
        missing = sum(model.unembedded(each.pixels) for each in parts)
        found = Duration(sum(map(len, parts)), missing, missing * scoring)
    if not forecast.training_rounds(settings):
        return found
    once = settings.training.model_copy(update={"epochs": 1})

    def train(some: Dataset) -> float:
        train_locally(live, some.pixels, some.labels, once, settings.tuning, seed=0)
        return next(live.network.parameters()).sum().item()  # which waits for a GPU

    training = _seconds_each(train, batch)
    trained = settings.training.epochs * sum(map(len, own[: settings.clients.per_round]))
    validated = sum(len(each.validation) for each in run.data.clients.values())
    scored = len(run.data.test or ()) + validated * bool(forecast.bytes_to_all)
    return replace(
        found,
        server=forecast.server_samples * training,
        each_round=trained * training + scored * scoring,
    )


def space(run: Loaded, forecast: Forecast) -> Space:
    model, settings, parts = run.classifier, run.settings, _parts(run)
    sources = {id(each.pixels.whole): each.pixels.whole.nbytes for each in parts}.values()
    vector = model.linear_head()["weight"][0].nbytes if model.backbone else 0
    rounds = forecast.training_rounds(settings) + bool(forecast.bytes_once)
    history = settings.history
    versioned = min(rounds, history.keep_checkpoints or rounds) if history.enabled else 0
    return Space(
        decoded=sum(size for size in sources if size > MOST_BYTES_IN_MEMORY),
        features=sum(map(len, parts)) * PAGE * math.ceil(vector / PAGE),
        # The folder itself keeps the latest and the best.
        checkpoints=(versioned + min(rounds, 2)) * forecast.checkpoint_bytes,
        model=sum(each.nbytes for each in model.whole().values()),
    )


def _parts(run: Loaded) -> list[Dataset]:
    held = [part for own in run.data.clients.values() for part in (own.train, own.validation)]
    return [*held, *([run.data.test] if run.data.test else [])]


def _seconds_each(work: Callable[[Dataset], object], batch: Dataset) -> float:
    work(batch[np.arange(min(2, len(batch)))])  # a first call also sets the kernels up
    started = time.perf_counter()
    work(batch)
    return (time.perf_counter() - started) / len(batch)
