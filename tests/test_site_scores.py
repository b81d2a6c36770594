"""Over real sites, the reported scores come from images that no choice has seen."""

import re

import pytest

from fedfill.runs.run_folder import RunFolder
from tests.consortium import OVER_SITES
from tests.helpers import write_folders

ONE_SITE = (*OVER_SITES, "clients.per_round=1", "rounds=1", "history.enabled=false")
WITH_TEST = {"split": {"test": 0.2}}


@pytest.fixture
def data(digits, tmp_path):
    return write_folders(tmp_path / "data", digits)


@pytest.mark.parametrize("recipe", ["fedavg", "fedmgp"])
def test_the_scores_are_those_of_the_test_part(consortium, train, data, tmp_path, recipe):
    consortium.site("chalk", data, **WITH_TEST)
    summary = train(tmp_path / "run", *ONE_SITE, "rounds=2", recipe=recipe)
    held = RunFolder(tmp_path / "run").holdings()["chalk"]
    assert (summary["scored_on"], summary["rounds_scored_on"]) == ("test", "validation")
    assert summary["count"] == held.test == 144 - sum(held.train) - held.validation > 0
    operations = re.findall(r"round \d+, (\w+)", consortium.log("chalk"))
    assert {*operations[operations.index("test") + 1 :]} <= {"validate"}  # of the same model
    pooled = summary["evidence"]["pooled"]
    assert (pooled["count"], pooled["right"] / held.test) == (held.test, summary["accuracy"])
    assert summary["auroc"] == summary["by_domain"]["chalk"]["auroc"] > 0


def test_a_run_finishes_and_says_so_when_no_site_gives_counts(consortium, train, data, tmp_path):
    consortium.site("chalk", data, **WITH_TEST)
    private = ["privacy.weights_epsilon=4", "privacy.sample_rate=1"]
    summary = train(tmp_path / "run", *ONE_SITE, *private, recipe="fedavg")
    assert (summary["scored_on"], summary["accuracy"]) == ("nothing", None)
    assert summary["rounds_skipped"] == []
    assert "noise would swamp the" in (tmp_path / "run/report.html").read_text()


def test_a_run_of_the_first_release_keeps_its_split_and_claims_no_test_score(
    consortium, train, fedfill, data, tmp_path
):
    def joined_before(run):
        (tmp_path / "chalk").mkdir()
        (tmp_path / "chalk/sent.log").write_text(
            f"2026-01-05 10:00:00 UTC  run {run.id}, round 1, join\n"
            '    holdings: {"domains": [], "train": [30, 30, 30], "validation": 54, "digest": ""}\n'
            "    received: {}\n"
        )
        consortium.site("chalk", data, split={"validation": 0.1, "test": 0.2})

    summary = train(tmp_path / "run", *ONE_SITE, recipe="fedavg", tamper=joined_before)
    held = RunFolder(tmp_path / "run").holdings()["chalk"]
    assert (summary["scored_on"], summary["count"]) == ("validation", held.validation)
    assert sum(held.train) + held.validation == 144
    assert held.validation > 0.2 * 144  # the run's share, and not the site's

    # A fork is a new run to the site, but its model has seen what is now the test part.
    again = ["--set", "rounds=2", "--set", OVER_SITES[0]]
    assert (
        fedfill("fork", tmp_path / "run", "--round", 1, "--out", tmp_path / "fork", *again)[0] == 0
    )
    fork = RunFolder(tmp_path / "fork")
    assert fork.holdings()["chalk"].test > 0
    assert fork.summary()["scored_on"] == "validation"
