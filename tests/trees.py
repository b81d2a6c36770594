"""Sixty small pictures, laid out in any way, and what a run would learn from them."""

import io
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from fedfill.modalities.registry import IMAGE
from fedfill.modalities.run_data import run_data
from fedfill.settings import resolve

CLASSES = ("benign", "malignant")
ROWS = [(number, CLASSES[number % 2]) for number in range(60)]
SMALL = ["model.image_size=8", "clients={count: 2, per_round: 2, partition: iid, min_size: 1}"]


def noise(seed):
    values = np.random.default_rng(seed).integers(0, 256, (6, 6), np.uint8)
    values[0, :2] = 0, 255  # so that DICOM's own range changes nothing
    return values


def png(seed):
    Image.fromarray(noise(seed)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def fill(root, pattern, rows=ROWS, first=0):
    """In `pattern`, `side` is test for the first ten, and `few` takes three values."""
    for n, label in rows:
        side, few = "test" if n < 10 else "train", n % 3
        put(root / pattern.format(n=n, label=label, side=side, few=few), png(first + n))
    return root


def settings_of(train, *more):
    return resolve(["images", "fedavg"], assignments=[f"data.train={train}", *SMALL, *more])


def load(train, *more):
    return run_data(settings := settings_of(train, *more), IMAGE.medium(settings))


def learnt(data):
    """All that decides the model and its scores."""
    parts = [part for own in data.clients.values() for part in (own.train, own.validation)]
    parts.append(data.test)
    return [(part.labels.tolist(), np.asarray(part.pixels).tobytes()) for part in parts]


@cache
def clean():
    """What plain class folders give."""
    with TemporaryDirectory() as folder:
        return learnt(load(fill(Path(folder), "{label}/{n}.png")))


@cache
def clean_split():
    """With the first ten as data.test."""
    with TemporaryDirectory() as folder:
        root = fill(Path(folder), "{side}/{label}/{n}.png")
        return learnt(load(root / "train", f"data.test={root / 'test'}"))
