"""Where tensors live, and how many threads work on them."""

import ctypes
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from fedfill.base.errors import InputError

ALL_THREADS = torch.get_num_threads()
SOFT_PAUSE = 1

_pause_openmp = getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)
_users: Counter[torch.device] = Counter()
_choosing, _apple_gpu = threading.Lock(), threading.RLock()


def choose_device(name: str) -> torch.device:
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if name == "auto":
        name = next(kind for kind, present in available.items() if present)
    if not available[name]:
        raise InputError(f"device is {name}, but PyTorch finds none here. Set it to auto or cpu.")
    return torch.device(name)


def all_like(device: torch.device) -> list[torch.device]:
    """Every GPU that CUDA_VISIBLE_DEVICES shows, or else the device itself."""
    count = torch.cuda.device_count() if device.type == "cuda" else 1
    return [torch.device(device.type, index) for index in range(count)] if count > 1 else [device]


@contextmanager
def least_busy(device: torch.device) -> Iterator[torch.device]:
    """So that clients that train at the same time do so on different GPUs."""
    with _choosing:
        _users[chosen := min(all_like(device), key=_users.__getitem__)] += 1
    try:
        yield chosen
    finally:
        with _choosing:
            _users[chosen] -= 1


def in_turn(device: torch.device) -> AbstractContextManager[object]:
    """On an Apple GPU, two threads at once kill the process (pytorch/pytorch#197805)."""
    return _apple_gpu if device.type == "mps" else nullcontext()


def use_threads(count: int) -> None:
    """Fix the calling thread's share of the CPU. Sums round differently with another count."""
    # Reading the count first also makes PyTorch initialise this thread, which it would
    # otherwise do later from whatever another thread set last.
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


def release_threads() -> None:
    """End the calling thread's OpenMP helpers, which start again when it needs them.

    While there are more helpers than cores, even idle ones, OpenMP sleeps at every barrier instead
    of spinning. That costs a thread that trains about a seventh of its speed.
    """
    if _pause_openmp:
        _pause_openmp(SOFT_PAUSE)
