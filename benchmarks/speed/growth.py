"""Whether a late round costs what an early one does, and a site among many what it does among few.

The model and the data are tiny, so that the time is that of everything else.
"""

import logging
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import environ
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

from benchmarks.speed.runners import run_fedfill
from fedfill.apps.site.policy import Policy
from fedfill.apps.site.site import Site
from fedfill.settings import dump_yaml, resolve
from fedfill.storage.mailbox.listener import Listener
from fedfill.storage.store import Store

EARLY, LATE, AROUND = 10, 200, 5  # rounds
FEW, MANY, IMAGES_EACH = 20, 200, 24  # sites
POLL_SECONDS = 0.05
CLASSES = ("a", "b")
TINY = ("device=cpu", "model.image_size=8", "training.epochs=1", "history.enabled=true")
POLICY = {
    "device": "cpu",
    "threads": 1,
    "least_count": 1,
    "split": {"validation": 0.25, "test": 0},
    "secure": {"required": False},  # a secure sum has at most 100 sites
}


def by_round(_data: Path, _repeats: int) -> dict[str, list[float]]:
    """Seconds of the rounds around each of the two, with a subflow and a version for every one."""
    with tempfile.TemporaryDirectory() as folder:
        given = [f"data.train={_write_noise(Path(folder, 'data'), 100, seed=0)}", "subflows=true"]
        given += ["clients.partition=iid", "clients.count=2", "clients.per_round=2"]
        seconds = _rounds(Path(folder), LATE + AROUND, given)
    return {
        f"round {number}": [seconds[n] for n in range(number - AROUND, number + AROUND + 1)]
        for number in (EARLY, LATE)
    }


def by_sites(_data: Path, repeats: int) -> dict[str, list[float]]:
    """Seconds of a round for each site. All train and validate, and send plain updates."""
    seconds = {}
    for count in (FEW, MANY):
        with tempfile.TemporaryDirectory() as folder, _listening(home := Path(folder), count):
            given = [f"clients.{key}={count}" for key in ("count", "per_round", "quorum")]
            given += [f"sites.exchange={home / 'exchange'}", "sites.silence=3600"]
            given += ["data.classes={a: null, b: null}", "secure.enabled=false"]
            rounds = _rounds(home, 1 + repeats, given)
        seconds[f"{count} sites"] = [each / count for each in rounds.values()]
    return seconds


def _rounds(home: Path, count: int, given: list[str]) -> dict[int, float]:
    """By their numbers, from the second."""
    settings = resolve(["cifar10", "fedavg"], None, [*TINY, "data.test=null", *given])
    layer = settings.model_dump(mode="json") | {"rounds": count}
    (home / "params.yaml").write_text(dump_yaml(layer))
    return dict(enumerate(np.diff(run_fedfill(home / "params.yaml", home).ends).tolist(), start=2))


@contextmanager
def _listening(home: Path, count: int) -> Iterator[None]:
    """Real sites on a folder. They answer in turn: hundreds of threads would time Python's lock."""
    listeners, ended = list[Listener](), threading.Event()

    def answer() -> None:
        while not ended.wait(POLL_SECONDS):
            for each in listeners:
                each.take_call()

    with ExitStack() as stack, patch.dict(environ, XDG_STATE_HOME=str(home / "state")):
        logging.disable(logging.INFO)  # each would tell of every call
        stack.callback(logging.disable, logging.NOTSET)
        for number in range(count):
            own = home / (name := f"site-{number:03}")
            data = _write_noise(own / "data", IMAGES_EACH, seed=number)
            site = Site(name, str(data), Policy.model_validate(POLICY), own / "home")
            listeners.append(site.listener(Store(home / "exchange")))
            listeners[-1].beat()
        (thread := threading.Thread(target=answer)).start()
        stack.callback(thread.join)
        stack.callback(ended.set)
        yield


def _write_noise(folder: Path, count: int, seed: int) -> Path:
    random = np.random.default_rng(seed)
    for number in range(count):
        (place := folder / CLASSES[number % len(CLASSES)]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).save(place / f"{number}.png")
    return folder
