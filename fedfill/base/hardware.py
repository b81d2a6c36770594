"""Where tensors live, and how many threads work on them."""

import ctypes
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from fedfill.base.errors import InputError
from fedfill.base.threads import Item, Result, in_order

ALL_THREADS = torch.get_num_threads()
SOFT_PAUSE = 1

_pause_openmp = getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)
_users: Counter[torch.device] = Counter()
_choosing, _apple_gpu = threading.Lock(), threading.RLock()
_own = threading.local()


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
    if name == "cuda":
        # Or float32 convolutions would keep ten bits, and give other features than a CPU's.
        torch.backends.cudnn.allow_tf32 = False
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """In its own instructions. Elsewhere it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return has_onednn(device) and torch.cpu._is_avx512_bf16_supported()


def has_onednn(device: torch.device) -> bool:
    """With kernels for this CPU."""
    is_recent_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return device.type == "cpu" and is_recent_x86 and hasattr(torch.ops.mkldnn, "_linear_pointwise")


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


def use_threads(count: int, spare: int | None = None) -> None:
    """Fix the calling thread's share of the CPU. Sums round differently with another count.

    `on_cores` may take `spare` cores instead, as its results do not depend on their number.
    """
    _own.cores = spare or count
    # Reading the count first also makes PyTorch initialise this thread, which it would
    # otherwise do later from whatever another thread set last.
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


def on_cores(
    work: Callable[[Item], Result], items: Iterable[Item], most: int | None = None
) -> Iterator[Result]:
    """Like `map`. An item on each core is quicker than each item on all, and rounds alike."""
    count = torch.get_num_threads()
    cores = min(allowed := getattr(_own, "cores", count), most or allowed)
    if cores == count == 1:
        yield from map(work, items)
        return

    def on_one(item: Item) -> Result:
        use_threads(1)
        return work(item)

    release_threads()
    try:
        yield from in_order(on_one, items, cores)
    finally:
        torch.set_num_threads(count)  # as new threads begin with the count that was set last


def release_threads() -> None:
    """End the calling thread's OpenMP helpers, which start again when it needs them.

    While there are more helpers than cores, even idle ones, OpenMP sleeps at every barrier instead
    of spinning. That costs a thread that trains about a seventh of its speed.
    """
    if _pause_openmp:
        _pause_openmp(SOFT_PAUSE)
