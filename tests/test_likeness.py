"""The search for copies and neighbours, against one that compares all pairs."""

import numpy as np
import pytest

from fedfill.data import likeness


@pytest.fixture(autouse=True)
def small_leaves(monkeypatch):
    monkeypatch.setattr(likeness, "LEAF_SIZE", 40)


def test_copies_are_found_however_many_there_are():
    random = np.random.default_rng(0)
    sketches = random.integers(20, 235, (1200, 4, 4, 3), np.uint8).repeat(4, 1).repeat(4, 2)
    sketches[700:800] = sketches[:100] + random.integers(8, size=(100, 16, 16, 3), dtype=np.uint8)
    sketches[800:] = sketches[300]  # ten leaves' worth
    wanted = [*range(700), *range(100), *[300] * 400]
    assert likeness.originals(sketches).tolist() == wanted
    assert likeness.originals(sketches, exact=True).tolist() == wanted


@pytest.mark.parametrize("count", [1000, 4000])
def test_the_comparisons_grow_in_step_with_the_pictures(count):
    points = np.random.default_rng(0).normal(size=(count, 64))
    pairs = sum(len(rows) * len(others) for rows, others in likeness._candidates(points, False, ""))
    assert pairs == count * likeness.TREES * likeness.LEAF_SIZE


def test_most_neighbours_are_the_true_ones_and_none_is_there_twice():
    random = np.random.default_rng(0)
    vectors = random.normal(size=(1000, 6)) @ random.normal(size=(6, 64))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    true = np.sort(np.argsort(vectors @ vectors.T)[:, -6:-1])
    assert (np.sort(likeness.neighbours(vectors, 5, exact=True)) == true).all()
    found = likeness.neighbours(vectors, 5)
    assert {len({row, *near}) for row, near in enumerate(found.tolist())} == {6}
    assert (found[:, None] == true[..., None]).any(axis=2).mean() > 0.9
    assert likeness.neighbours(vectors[:1], 5).shape == (1, 0)
