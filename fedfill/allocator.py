"""Memory that one training step frees is kept for the next.

Left alone, glibc hands large blocks back to the system, and every step then pays a page fault for
each 4 kB of its activations.
"""

import ctypes
import os
import platform

HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1"}  # PyTorch's switch, read at its first allocation
# By the variable with which a user sets it: mallopt's number for it, and our value.
MALLOC_OPTIONS = {
    "MALLOC_TRIM_THRESHOLD_": (-1, 2**29),
    "MALLOC_MMAP_THRESHOLD_": (-3, 2**25),
    "MALLOC_TOP_PAD_": (-2, 2**26),  # a thread's heaps are this large, and so are never unmapped
}


def keep_freed_memory() -> None:
    """For a process that is ours alone, before it starts a thread."""
    if platform.libc_ver()[0] != "glibc":
        return
    for name, value in HUGE_PAGES.items():
        os.environ.setdefault(name, value)
    for name, option in MALLOC_OPTIONS.items():
        if name not in os.environ:
            ctypes.CDLL(None).mallopt(*option)
