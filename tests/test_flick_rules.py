import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedfill.engine.generation.captions import one_of_each_class
from fedfill.methods.flick import fine_tuning
from fedfill.methods.flick.fine_tuning import balanced_rows, fine_tune
from fedfill.methods.flick.rules import (
    class_accuracies,
    match_prompts,
    weak_clients,
)
from fedfill.runs.pool.members import Member, apply_cap
from fedfill.settings import resolve
from tests.helpers import untrained


def member(name, label="cat", holders=()):
    return Member(id=name, label=label, round=1, holders=holders)


def test_an_easy_class_gives_its_hardest_image_and_a_hard_class_its_cleanest():
    losses = np.array([0.1, 0.3, 0.5, 1.5], dtype=np.float32)
    assert one_of_each_class(losses, np.array([0, 0, 1, 1])) == [1, 2]
    assert one_of_each_class(losses, np.array([4, 4, 4, 4])) == [3]


def test_an_empty_pool_makes_every_client_weak_on_everything():
    nothing = np.array([], dtype=np.int64)
    accuracies = {name: class_accuracies(nothing, nothing, 2) for name in "xy"}
    assert weak_clients(accuracies, ["cat", "dog"], 0.9) == {"cat": ["x", "y"], "dog": ["x", "y"]}


def test_nine_of_ten_is_enough_and_eight_is_not():
    labels = np.repeat([0, 1], 10)
    predicted = np.array([0] * 9 + [1] + [1] * 8 + [0] * 2)
    accuracies = {"x": class_accuracies(predicted, labels, 2)}
    assert weak_clients(accuracies, ["cat", "dog"], 0.9) == {"dog": ["x"]}


def test_retrieval_keeps_to_the_class_and_repeats_nothing():
    pool = [member("dog", "dog"), member("held", holders=["x"]), member("far"), member("good"),
            member("best", holders=["y"])]  # fmt: skip
    cosines = np.tile(np.array([1, 1, 0.79, 0.8, 0.9], dtype=np.float32), (3, 1))
    matches = match_prompts(["cat"] * 3, cosines, pool, {"cat": ["x"]}, 0.8)
    assert [match and match.id for match in matches] == ["best", "good", None]


def test_the_oldest_leave_a_full_pool():
    stay, leave = apply_cap([member("dog", "dog"), *map(member, "abcde")], 3)
    assert ([m.id for m in stay], [m.id for m in leave]) == (["dog", *"cde"], [*"ab"])


@given(st.lists(st.integers(0, 2), max_size=30))
def test_the_fine_tuning_draw_is_balanced(labels):
    labels = np.array(labels, dtype=np.int64)
    rows = balanced_rows(labels, 3, np.random.default_rng(0))
    smallest = np.bincount(labels, minlength=3).min()
    assert np.bincount(labels[np.unique(rows)], minlength=3).tolist() == [smallest] * 3


@pytest.mark.parametrize(("room", "batch"), [(1000, [100, 100, 100]), (90, [30, 30, 30])])
def test_batch_norm_sees_every_class_at_once_in_fine_tuning(monkeypatch, room, batch):
    """A class is a shade of grey. The draw is sorted, so a plain chunk would hold only one."""
    labels, settings = np.repeat([0, 1, 2], 100), resolve(["demo", "flick"])
    pixels = np.broadcast_to(100 * labels[:, None, None, None], (300, 32, 32, 3)).astype(np.uint8)
    monkeypatch.setattr(fine_tuning, "MOST_VALUES", room * pixels[0].size)
    model, seen = untrained(settings), []
    model.network.register_forward_pre_hook(lambda _, given: seen.append(given[0][:, 0, 0, 0]))
    fine_tune(model, pixels, labels, settings.flick, 0)
    assert len(seen) == 2 * settings.flick.fine_tune_steps
    assert all(torch.unique(each, return_counts=True)[1].tolist() == batch for each in seen)
