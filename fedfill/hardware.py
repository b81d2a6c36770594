"""Where tensors live, and how many threads work on them."""

import torch

from fedfill.errors import InputError

ALL_THREADS = torch.get_num_threads()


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


def use_threads(count: int) -> None:
    """Fix the calling thread's share of the CPU. Sums round differently with another count."""
    # Reading the count first also makes PyTorch initialise this thread, which it would
    # otherwise do later from whatever another thread set last.
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
