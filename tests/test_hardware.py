"""What the process asks of the allocator and of OpenMP. These count events, and time nothing."""

import platform
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch

from fedfill.base.hardware import in_turn, release_threads, use_threads
from tests.conftest import eventually
from tests.helpers import call

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="no glibc")

STEPS = """
import resource, sys, threading
from fedfill.base import allocator
for name in sys.argv[1:]:
    getattr(allocator, name)()
def train():
    for step in range(3):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        activations = [b"x" * 2**23 for _ in range(12)]
        del activations
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
threading.Thread(target=train).start()
"""


@pytest.mark.parametrize("then", [[], ["separate_heaps"]])
def test_a_step_reuses_the_pages_of_the_one_before(then):
    kept = int(call(sys.executable, "-c", STEPS, "keep_freed_memory", *then))
    plain = int(call(sys.executable, "-c", STEPS))
    assert 10 * kept < plain


def test_released_helpers_end_and_come_back_for_the_same_sum():
    values = torch.rand(2**20, generator=torch.Generator().manual_seed(0))

    def threads():
        return {each.id for each in psutil.Process().threads()}

    def step():
        use_threads(2)
        before, total = threads(), values.sum()
        helpers = threads() - before
        release_threads()
        eventually(lambda: helpers - threads(), 10)
        assert (torch.get_num_threads(), values.sum()) == (2, total)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(step).result()


@pytest.mark.parametrize(("kind", "shared"), [("mps", False), ("cuda", True), ("cpu", True)])
def test_only_an_apple_gpu_keeps_a_second_thread_out(kind, shared):
    device, entered = torch.device(kind), threading.Event()

    def second():
        with in_turn(device):
            entered.set()

    with in_turn(device):
        threading.Thread(target=second).start()
        assert entered.wait(60 if shared else 0.2) == shared
    assert entered.wait(60)
