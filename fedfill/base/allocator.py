"""Memory that one training step frees is kept for the next.

Left alone, glibc hands large blocks back to the system, and every step then pays a page fault for
each 4 kB of its activations. Both calls are for a process that is ours alone, before it starts a
thread.
"""

import ctypes
import os
import platform

GLIBC = platform.libc_ver()[0] == "glibc"
HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1"}  # PyTorch's switch, read at its first allocation
# By the variable with which a user sets it: mallopt's number for it, and our value.
MALLOC_OPTIONS = {
    "MALLOC_TRIM_THRESHOLD_": (-1, 2**29),
    "MALLOC_MMAP_THRESHOLD_": (-3, 2**25),
    "MALLOC_ARENA_MAX": (-8, 1),
}
SEPARATE_HEAPS = {
    "MALLOC_ARENA_MAX": (-8, 8 * (os.cpu_count() or 1)),  # glibc's own limit
    "MALLOC_TOP_PAD_": (-2, 2**26),  # a thread's heaps are this large, and so are never unmapped
}


def keep_freed_memory() -> None:
    """In one heap, or else every thread would keep a copy of the largest step that it has run."""
    for name, value in HUGE_PAGES.items() if GLIBC else ():
        os.environ.setdefault(name, value)
    _set(MALLOC_OPTIONS)


def separate_heaps() -> None:
    """For tiny models, whose copies cost little and whose threads queue for one heap's lock."""
    _set(SEPARATE_HEAPS)


def _set(options: dict[str, tuple[int, int]]) -> None:
    for name, option in options.items():
        if GLIBC and name not in os.environ:
            ctypes.CDLL(None).mallopt(*option)
