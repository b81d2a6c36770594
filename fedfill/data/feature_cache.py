"""A backbone's features, kept by the pixels that they are of. The cache is safe to delete."""

import hashlib
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedfill.base.errors import InputError
from fedfill.data.disk_cache import MOST_DAYS_UNUSED, cache_folder, make_private
from fedfill.data.pixel_view import AnyPixels, Pixels, Rows

WAIT_SECONDS = 600  # for another process that is writing

Features = NDArray[np.float32]


def cached_features(
    backbone: str, pixels: AnyPixels, width: int, embed: Callable[[Rows], Iterable[Features]]
) -> Features:
    """`embed` gets the rows that are new, and gives their features in batches.

    Each batch is kept at once, so a killed run loses little.
    """
    keys = [_key(backbone, pixels[row : row + 1]) for row in range(len(pixels))]
    features, missing = np.empty((len(keys), width), np.float32), []
    with _opened() as kept:
        for row, key in enumerate(keys):
            found = kept.execute("SELECT crc, vector FROM features WHERE key = ?", [key]).fetchone()
            if found and found[0] == zlib.crc32(key + found[1]):
                features[row] = np.frombuffer(found[1], np.float32)
            else:
                missing.append(row)
        with kept:
            stale = "UPDATE features SET day = ?1 WHERE key = ?2 AND day < ?1"
            kept.executemany(stale, ((_today(), key) for key in keys))
            kept.execute("DELETE FROM features WHERE day < ?", [_today() - MOST_DAYS_UNUSED])
        left = np.array(missing, np.int64)
        for batch in embed(left) if missing else ():
            rows, left = np.split(left, [len(batch)])
            features[rows] = batch
            new = ((keys[row], features[row].tobytes()) for row in rows)
            with kept:
                kept.executemany(
                    "REPLACE INTO features VALUES (?, ?, ?, ?)",
                    ((key, _today(), zlib.crc32(key + vector), vector) for key, vector in new),
                )
    return features


def count_missing(backbone: str, pixels: AnyPixels) -> int:
    keys = (_key(backbone, pixels[row : row + 1]) for row in range(len(pixels)))
    with _opened() as kept:
        query = "SELECT 1 FROM features WHERE key = ?"
        return sum(not kept.execute(query, [key]).fetchone() for key in keys)


def _key(backbone: str, pixels: Pixels) -> bytes:
    return hashlib.sha256(f"{backbone} {pixels.shape}".encode() + pixels.tobytes()).digest()[:16]


def _today() -> int:
    return int(time.time() // (24 * 3600))


def _file() -> Path:
    return cache_folder() / "data" / "features.sqlite"


@contextmanager
def _opened() -> Iterator[sqlite3.Connection]:
    make_private((file := _file()).parent)
    try:
        with closing(sqlite3.connect(file, WAIT_SECONDS)) as connection:
            connection.executescript(
                """PRAGMA synchronous = OFF;
                PRAGMA secure_delete = ON;
                CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, day, crc, vector BLOB);
                CREATE INDEX IF NOT EXISTS by_day ON features (day);"""
            )
            yield connection
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"The cache of features cannot be used: {error}. If it is damaged, delete {file}."
        ) from None
