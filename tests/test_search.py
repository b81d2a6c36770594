"""A search over settings, on validation data."""

import json

import pytest

from fedfill.apps.comparison.plan import Common
from fedfill.apps.search.record import Search, Trial
from fedfill.apps.search.space import Space
from tests.helpers import as_options, snapshot


@pytest.fixture
def search(fedfill, prefect_api, small, tmp_path):
    usual = [*small, "data.validation_fraction=0.3", "clients.per_round=8", "training.epochs=3"]
    command = ["search", "--preset=demo", "--preset=fedavg", "--out", tmp_path / "search"]
    return lambda *more: fedfill(*command, *as_options(usual), *more)


def test_it_mends_a_bad_setting_without_test_data_and_goes_on_where_it_was(search, tmp_path):
    asked = ("--set=training.learning_rate=1e-6", "--vary=training.learning_rate=0.02,1e9")
    assert search(*asked, "--trials=2")[0] == 0
    first = snapshot(tmp_path / "search/trials")
    status, output, _ = search(*asked, "--trials=9")
    assert first.items() < snapshot(tmp_path / "search/trials").items()
    assert output.rstrip().endswith("--set training.learning_rate=0.02")
    trials = json.loads((tmp_path / "search/search.json").read_text())["trials"]
    assert (status, len(trials), sum(bool(each["fault"]) for each in trials)) == (0, 3, 1)
    summaries = [json.loads(each.read_text()) for each in tmp_path.glob("*/trials/*/summary.json")]
    assert [each["scored_on"] for each in summaries] == ["validation"] * 2
    assert {accuracy for each in summaries for accuracy in each["accuracy_by_round"]} == {None}
    assert "other settings" in search(*asked, "--set=rounds=3")[2]


def test_another_size_is_scored_on_the_same_samples(search):
    asked = ("--vary=model.image_size=16,24", "--set=rounds=1", "--metric=balanced_accuracy")
    found = json.loads(search(*asked, "--trials=2", "--json")[1])
    assert [0 < each["score"] < 1 for each in found["trials"]] == [True, True]


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ("--vary=seed=1,2", "no choice for a search"),
        ("--vary=data.validation_fraction=0.1,0.2", "no choice for a search"),
        ("--vary=flick.pool_per_class=1..5", "does not read"),
        ("--vary=training.epoch=1,2", "Did you mean training.epochs?"),
        ("--vary=training.epochs=5..1", "lower number first"),
        ("--vary=training.epochs=3", "KEY=A,B"),
        ("--vary=rounds=1,2 --preset=private", "under an ε"),
        ("--vary=rounds=1,2 --set=sites.exchange=exchange", "over real sites"),
    ],
)
def test_what_would_mislead_is_refused_before_any_trial(search, tmp_path, options, why):
    status, _, error = search(*options.split())
    assert (status, why in error, (tmp_path / "search").exists()) == (2, True, False)


def test_scores_so_far_steer_the_next_values():
    key, scores = "training.learning_rate", []
    space = Space.of(Common(["demo", "fedavg"], None, []), [f"{key}=1e-5..10"])
    for _ in range(30):
        values = next(space.proposals(scores))
        rate = float(values[key])
        scores.append((values, min(rate / 0.01, 0.01 / rate)))
    # A third of random draws would be so near.
    assert sum(score >= 0.1 for _, score in scores[10:]) >= 12


def test_a_lead_that_chance_could_give_is_called_so():
    def verdict(samples):
        trials = [Trial(values={}, score=0.8), Trial(values={"rounds": "9"}, score=0.85)]
        own = {"varied": [], "metric": "accuracy", "settings": ""}
        return Search(**own, samples=samples, trials=trials).verdict()

    assert ("may be chance" in verdict(100), "may be chance" in verdict(5000)) == (True, False)
