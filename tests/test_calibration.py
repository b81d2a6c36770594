"""Calibrated scores, and the rates at which a model declines to answer."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from fedfill.apps.inference.declining import Declining
from fedfill.engine.calibration import noised
from fedfill.engine.calibration.exact import Trials
from fedfill.engine.models import load_model
from fedfill.engine.sums.layout import Layout
from fedfill.runs.models import read_calibration, save_model
from fedfill.runs.privacy.budget import PrivacyBudget
from fedfill.runs.run_folder import KEPT_FOLDER, RunFolder
from fedfill.storage.store import Store
from fedfill.training.calibration import sureness
from fedfill.training.census import Census
from fedfill.training.evidence import Findings
from fedfill.training.objectives import AnyOfLabels, OneOfClasses
from tests.helpers import answering, write_folders

ONE, CPU = OneOfClasses(), torch.device("cpu")
SEVERAL = AnyOfLabels(torch.tensor([-2.0, 0, 1, -1, 0]))
HELD_BACK = ("data.validation_fraction=0.4", "history.enabled=false", "clients.per_round=8")
SMOOTHED = (*HELD_BACK, "training.epochs=3", "training.label_smoothing=0.5")


def answers(count, temperature=1, objective=ONE, seed=0):
    """Outputs that are calibrated once they are divided by the temperature."""
    random = torch.Generator().manual_seed(seed)
    scores = objective.probabilities(outputs := 3 * torch.randn(count, 5, generator=random))
    if objective.exclusive:
        labels = torch.multinomial(scores, 1, generator=random)[:, 0]
    else:
        labels = torch.bernoulli(scores, generator=random).long()
    return outputs * temperature, labels.numpy()


@pytest.mark.parametrize("objective", [ONE, SEVERAL])
@pytest.mark.parametrize("temperature", [0.25, 1, 3])
def test_the_true_temperature_is_found_with_and_without_noise(objective, temperature):
    outputs, labels = answers(4000, temperature, objective)
    found = Trials.of(objective, outputs, labels).calibration()
    assert (found.temperature, found.samples) == (pytest.approx(temperature, rel=0.1), 4000)
    sums = noised.vectors(objective, outputs, labels).sum(0)
    sums += np.random.default_rng(0).normal(0, 5, len(sums))
    found = noised.Gaps(sums=torch.from_numpy(sums)).calibration(5)
    assert found.temperature == pytest.approx(temperature, rel=0.15)
    assert (found.cuts, found.margin < 0.01) == ((), True)


def test_little_data_seldom_spoils_good_scores_and_proves_no_certainty():
    found = [Trials.of(ONE, *answers(40, seed=seed)).calibration() for seed in range(40)]
    assert np.mean([each.temperature == 1 for each in found]) >= 0.85
    outputs = torch.eye(3).repeat(10, 1)
    faultless = Trials.of(ONE, outputs, outputs.argmax(1).numpy()).calibration()
    assert 0.95 < sureness(ONE, outputs / faultless.temperature).max() < 0.995


def test_noise_that_hides_the_truth_calibrates_nothing():
    sums = torch.from_numpy(noised.vectors(ONE, *answers(60, 2)).sum(0))
    assert noised.Gaps(sums=sums).calibration(0.1).temperature > 1
    assert noised.Gaps(sums=sums).calibration(5) is None


@pytest.mark.parametrize("objective", [ONE, SEVERAL])
def test_no_sample_moves_the_noised_sum_by_more_than_one(objective):
    outputs, labels = answers(5000, objective=objective)
    outputs = -outputs * torch.logspace(-3, 3, 5000)[:, None]  # wrong, and sure of it or not
    assert 0.7 < np.linalg.norm(noised.vectors(objective, outputs, labels), axis=1).max() <= 1


@pytest.mark.parametrize("kind", ["unsure", "none_of_these"])
def test_new_samples_are_declined_at_the_rate_that_was_set(kind):
    fresh, rates = answers(2000, 2, seed=99)[0], []
    for seed in range(20):
        found = Trials.of(ONE, *answers(199, 2, seed=seed)).calibration()
        (cut,) = (each for each in found.cuts if each.percent == 10)
        reasons = Declining(**{kind: cut}).reasons(ONE, fresh / found.temperature)
        rates.append(np.mean([reason == kind.replace("_", " ") for reason in reasons]))
    assert 0.07 < np.mean(rates) < 0.11


def test_the_parts_add_up_to_the_whole_also_in_a_secure_sum():
    outputs, labels = answers(300, 2)
    first, second = (Trials.of(ONE, outputs[own], labels[own]) for own in np.s_[:50, 50:])
    layout, whole = Layout(Trials.zero()), Trials.of(ONE, outputs, labels).calibration()
    total = layout.rebuild(layout.flatten(first) + layout.flatten(second), 5)
    assert total.calibration() == (first + second).calibration() == whole


@pytest.mark.parametrize(
    "change",
    [
        lambda own: {"losses": own.losses[1:]},
        lambda own: {"losses": own.losses * torch.nan},
        lambda own: {"leads": -own.leads},
        lambda own: {"leads": own.leads.float()},
        lambda own: {"sureness": 2 * own.sureness},
        lambda own: dict(Trials.zero()) | {"losses": own.losses},
    ],
)
def test_an_impossible_reply_is_malformed(change):
    trials = Trials.of(ONE, *answers(20))
    assert Trials.from_message(trials.to_message()).scored() == 20
    with pytest.raises(ValueError, match=r"impossible|do not add up"):
        Trials.from_message(trials.but(**change(trials)).to_message())


@pytest.fixture(scope="module")
def run(train, tmp_path_factory):
    """Label smoothing leaves its scores far too low."""
    out = tmp_path_factory.mktemp("runs") / "calibrated"
    return out, train(out, *SMOOTHED, "rounds=6", recipe="tuned")


@pytest.fixture
def images(digits, tmp_path):
    return write_folders(tmp_path / "images", digits)


def test_the_shipped_scores_are_nearer_the_truth_and_the_evidence_is_of_them(
    run, fedfill, digits, images
):
    out, summary = run
    model = load_model(out, CPU)
    assert model.calibration.model_dump(mode="json") == summary["calibration"]
    classes, medium = model.blueprint.classes, model.blueprint.medium
    pixels = np.stack([medium.read(each.content)[0] for each in digits])
    labels = np.array([classes.index(each.label) for each in digits])
    before, after = (
        Findings.of(Census.of(ONE, each.logits(pixels), labels), classes).calibration_error.value
        for each in (replace(model, calibration=None), model)
    )
    assert after < before - 0.05
    bands = np.array(summary["evidence"]["pooled"]["reliability"])
    said = json.loads(fedfill("predict", out, images, "--json")[1])
    mean = np.mean([max(each["scores"].values()) for each in said])
    assert np.average(bands[:, 2], weights=bands[:, 0]) == pytest.approx(mean, abs=0.08)
    assert list(said[0]) == ["path", "label", "scores"]


def test_predict_declines_and_writes_csv(run, fedfill, images, monkeypatch):
    monkeypatch.chdir(images / "one")
    next(images.glob("one/*")).rename("=1+1,é.png")
    asked = ("predict", run[0], "=1+1,é.png", images, "--unsure=30", "--none-of-these=10")
    rows = list(csv.DictReader(io.StringIO(fedfill(*asked, "--csv")[1])))
    said = json.loads(fedfill(*asked, "--json")[1])
    assert {row["declined"] for row in rows} == {"", "unsure", "none of these"}
    for row, each in zip(rows, said, strict=True):
        assert (row["label"], row["declined"]) == (each["label"] or "", each["declined"] or "")
        assert bool(row["label"]) != bool(row["declined"])
        assert float(row["score: zero"]) == each["scores"]["zero"]
    assert rows[0]["path"].endswith("=1+1,é.png")
    assert not rows[0]["path"].startswith("=")
    declined = sum(bool(row["declined"]) for row in rows)
    assert f"It declines {declined} of {len(rows)}." in fedfill(*asked)[1]


def test_a_rate_that_cannot_be_kept_is_refused(run, fedfill, images, tmp_path):
    model = load_model(run[0], CPU)
    private = model.calibration.model_copy(update={"margin": 0.1, "cuts": ()})
    for name, calibration in (("plain", None), ("private", private)):
        save_model(replace(model, calibration=calibration), Store(tmp_path / name))
    for folder, option, why in (
        (run[0], "--unsure=1", "needs 99 validation samples"),
        (run[0], "--unsure=7", "one of 1, 2, 5"),
        (tmp_path / "plain", "--unsure=10", "not calibrated"),
        (tmp_path / "private", "--none-of-these=10", "under an ε"),
    ):
        status, output, error = fedfill("predict", folder, images, option)
        assert (status, output, why in error) == (2, "", True)
    assert "The scores are not calibrated." in fedfill("predict", tmp_path / "plain", images)[1]


def test_a_calibration_outlasts_silent_clients_but_not_its_weights(run, train, copy_of):
    out, silent = copy_of(run[0]), answering(calibrate=lambda *_: Trials.zero())
    for rounds, expected in ((6, read_calibration(Store(run[0] / "model"))), (7, None)):
        train(out, *SMOOTHED, f"rounds={rounds}", recipe="tuned", tamper=silent)
        assert load_model(out, CPU).calibration == expected


def test_under_an_epsilon_its_share_is_kept_for_the_last_planned_model(train, tmp_path):
    private = ("privacy.weights_epsilon=100", "privacy.planned_rounds=3", "privacy.sample_rate=1")
    changes, found, paid = (*HELD_BACK, *private, "secure.enabled=true"), [], []
    for rounds in (1, 3, 3):
        summary = train(tmp_path / "run", *changes, f"rounds={rounds}", recipe="fedavg")
        found.append(summary["calibration"])
        budget = PrivacyBudget(RunFolder(tmp_path / "run").client("client-00") / KEPT_FOLDER)
        paid.append(sum(each.count for each in budget.steps()))
        assert summary["rounds_skipped"] == []
    assert (found[0], found[1]["margin"] > 0, found[2]) == (None, True, found[1])
    assert paid[0] == len(["a round", "its score"])
