"""Drawing on other machines."""

import threading
import time
from collections import Counter

import pytest

from fedfill import InputError
from fedfill.base.cancellation import Cancellation
from fedfill.data.classes import ClassMap
from fedfill.settings import resolve
from fedfill.storage.store import Store
from fedfill.synthesis.cache import Batch, Cache
from fedfill.synthesis.generators.drawing import NO_WORKER, Drawing, Ordering
from fedfill.synthesis.generators.workers import Workers
from fedfill.synthesis.naming import ClassFinder
from fedfill.synthesis.prompts.writing import Prompt
from infra.keys import QUEUE

CLASSES = ClassMap(names=("one", "two"))


@pytest.fixture
def draw(tmp_path):
    def draw(texts, *assignments):
        quick = ["generator.steps=2", "generator.batch_size=1", *assignments]
        settings = resolve(["demo"], assignments=quick)
        workers = Workers(f"s3://{QUEUE}", settings, CLASSES, Cancellation())
        cache = Cache(Store(tmp_path / "cache"), Batch[Drawing], 1)
        ordering = Ordering(workers, ClassFinder(CLASSES), cache, 1, None, Counter())
        prompts = [Prompt(label="one", text=text, author="template") for text in texts]
        return ordering.draw(prompts, seed=0), ordering.faults

    return draw


def test_no_more_batches_are_out_than_the_limit(consortium, draw):
    busy, seen, together = set(), [], threading.Barrier(2)

    def counting(respond, call, request):
        busy.add(call.id)
        together.wait(60)  # two at once, or the test fails
        time.sleep(0.3)
        seen.append(len(busy))
        reply = respond(call, request)
        busy.remove(call.id)
        return reply

    for name in "abc":
        consortium.worker(name, counting)
    drawn, _ = draw(["one"] * 6, "generator.concurrency=2")
    assert (len(drawn), max(seen)) == (6, 2)


def test_another_worker_steps_in_and_shortens_a_long_prompt(consortium, draw, caplog):
    consortium.worker("a", lambda *_: 1 / 0)
    consortium.worker("b")
    drawn, faults = draw([f"{'very ' * 200}one"])
    order, _ = drawn[0]
    assert "The worker a failed" in caplog.text
    assert (order.prompt.startswith("one, very"), len(order.prompt) < 500, faults) == (
        True,
        True,
        {},
    )


def test_without_a_worker_the_round_is_short_of_images(consortium, draw):
    consortium.worker("a").ended.set()
    assert draw(["one"] * 3, "generator.timeout=2") == ({}, {NO_WORKER: 3})


def test_a_worker_with_another_model_is_named(consortium, draw):
    consortium.worker("a")
    with pytest.raises(InputError, match="a has pocket:diffusion"):
        draw(["one"], "generator.model=/some/folder")
