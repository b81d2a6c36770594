"""Numbers as 56-bit fixed-point integers, whose sums wrap around, and the masks that hide them."""

from collections.abc import Iterable

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

BYTES = 7
UNIT = 2**22  # what 1.0 becomes
LARGEST = 2 ** (8 * BYTES - 1) // UNIT  # that a sum may be
CHUNK = 2**14  # numbers, so that all masks are added within the CPU's cache

Vector = NDArray[np.int64]


def encode(values: NDArray[np.float64]) -> Vector:
    """They must be finite. One past `LARGEST` stays too large for `has_room`."""
    scaled = values.clip(-LARGEST, LARGEST) * UNIT
    return scaled.round(out=scaled).astype(np.int64)


def decode(vector: Vector) -> NDArray[np.float64]:
    spare = 64 - 8 * BYTES
    return (vector << spare >> spare) / UNIT


def has_room(vector: Vector, terms: int) -> bool:
    """Nobody can tell that a sum has overflowed, so each term keeps to its part of the range."""
    return bool(max(vector.max(initial=0), -vector.min(initial=0)) < LARGEST * UNIT // terms)


def add_masks(vector: Vector, masks: Iterable[tuple[bytes, bool]]) -> None:
    """In place. Each is AES's stream from a seed, and is added if true and else subtracted."""
    streams = [
        (
            Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor(),
            np.add if up else np.subtract,
        )
        for seed, up in masks
    ]
    zeros, buffer = memoryview(bytes(8 * CHUNK)), bytearray(8 * CHUNK + 16)
    for start in range(0, len(vector), CHUNK):
        part = vector[start : start + CHUNK]
        mask = np.frombuffer(buffer, "<i8", len(part))
        for stream, apply in streams:
            stream.update_into(zeros[: part.nbytes], buffer)
            apply(part, mask, out=part)


def pack(vector: Vector) -> NDArray[np.uint8]:
    return vector.astype("<i8", copy=False).view(np.uint8).reshape(-1, 8)[:, :BYTES].copy()


def unpack(packed: NDArray[np.uint8]) -> Vector:
    whole = np.zeros((len(packed), 8), np.uint8)
    whole[:, :BYTES] = packed
    return whole.view("<i8").ravel()
