"""One budget for sums, weights and counts: what a patient can change, and what is charged."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedfill.engine import validation
from fedfill.engine.noised_scores import Showing
from fedfill.engine.stopping import _gains
from fedfill.engine.summary import UntrainedError
from fedfill.methods.frozen import noised_steps
from fedfill.methods.frozen.noised_head import noised_head
from fedfill.methods.frozen.noised_sums import UnitSums
from fedfill.runs.privacy import accounting, noise
from fedfill.runs.privacy.budget import PrivacyBudget
from fedfill.runs.records import NoisedScore, RoundRecord
from fedfill.runs.run_folder import KEPT_FOLDER, RunFolder
from fedfill.secure import ring
from tests.consortium import OVER_SITES
from tests.helpers import SITES, answering, as_options

RESNET = ("model.name=resnet18.a1_in1k", "model.image_size=32", "history.enabled=false")
NARROW = ("model.image_size=8", "warm_start.images=0", "history.enabled=false")
FOUR = ("clients.partition=natural", "clients.per_round=4", "data.validation_fraction=0.3")


def flat(sums):
    return torch.cat([part.flatten() for _, part in sums])


@given(st.integers(0, 1000), st.integers(1, 6), st.sampled_from([0, 1e-30, 1, 1e30, math.inf]))
def test_no_patient_moves_the_sums_further_than_1(seed, images, scale):
    random = torch.Generator().manual_seed(seed)
    features = scale * torch.randn(images, 5, generator=random)
    labels, shares = torch.randint(3, (images,), generator=random), torch.ones(images) / images
    assert flat(UnitSums.of(features, labels, shares.double(), 3)).norm() <= 1 + 1e-6


def test_one_image_uses_nearly_all_of_that_room():
    sums = UnitSums.of(torch.randn(1, 50), torch.tensor([1]), torch.ones(1).double(), 3)
    assert 0.99 < flat(sums).norm() <= 1


def test_a_sum_of_discrete_noise_has_its_variance_and_keeps_to_the_published_bound():
    shares = [noise.discrete_gaussian(4000, 3 / 4**0.5) for _ in range(4)]
    assert ring.decode(sum(shares)).std() == pytest.approx(3, rel=0.06)
    assert abs(np.corrcoef(shares[:2])[0, 1]) < 0.08
    # What Kairouz et al. add to a true Gaussian's ε, at the least scale, for the longest vector.
    terms = (math.exp(-2 * math.pi**2 * noise.LEAST_SCALE**2 * k / (k + 1)) for k in range(1, 100))
    assert 10 * sum(terms) * 10**9 < 1e-300


def test_the_head_sees_past_a_nuisance_and_synthetic_samples_make_up_for_noise():
    random = torch.Generator().manual_seed(0)
    centres = torch.eye(40)[1:4] + 0.6 * torch.tensor([[-1.0], [0], [1]]) * torch.eye(40)[0]

    def drawn(count):
        labels, spread = torch.arange(count) % 3, torch.tensor([3] + [0.25] * 39)
        return 1 + centres[labels] + spread * torch.randn(count, 40, generator=random), labels

    def sums(count, deviation):
        exact = UnitSums.of(*drawn(count), torch.ones(count).double(), 3)
        return UnitSums(
            **{n: t + deviation * torch.randn(t.shape, generator=random) for n, t in exact}
        )

    def accuracy(head):
        features, labels = drawn(600)
        return ((features @ head["weight"].T).argmax(1) == labels).float().mean()

    assert accuracy(noised_head(sums(30_000, 1), 1)) > 0.95
    few = sums(60, 5)
    assert accuracy(noised_head(few, 5)) + 0.2 < accuracy(noised_head(few, 5, sums(600, 0)))


def test_choices_allow_for_the_noise():
    patients = torch.tensor([[10.0, 5], [30, 55]])
    assert Showing(["a", "b"], patients, 0).lead("a") == pytest.approx((0.25, 0.118), abs=1e-3)
    lead, margin = Showing(["a", "b"], patients, 10).lead("b")
    assert -margin < lead == -0.25

    def scoring(accuracy):
        score = NoisedScore(accuracy=accuracy, margin=0.05)
        return RoundRecord.model_construct(noised_validation=score)

    gains = [
        [_gains(scoring(a), scoring(0.5), g) for a in (0.4, 0.45, 0.55, 0.6)] for g in (0, 0.01)
    ]
    assert gains == [[False, True, True, True], [False, False, False, True]]


@pytest.fixture
def deviations(monkeypatch):
    """Of the noise on each total of sums, as the server is told it and as it is."""
    found, pool = [], noised_steps.pool

    def measuring(r, request, total):
        if total.value:
            found.append((total.deviation, float(total.value.moments.std())))
        return pool(r, request, total)

    measuring.__name__ = "pool"
    monkeypatch.setattr(noised_steps, "pool", measuring)
    return found


def test_secure_sums_share_the_noise_and_everything_is_charged_to_one_epsilon(
    train, deviations, tmp_path
):
    nothing_exact = answering(validate=_no_scores)
    private = (*NARROW, *FOUR, "privacy.weights_epsilon=0.5")
    train(tmp_path / "plain", *private, recipe="best-real", tamper=nothing_exact)
    summary = train(tmp_path / "secure", *private, recipe="best-real secure", tamper=nothing_exact)
    once = accounting.gaussian_noise(0.5, 1e-5, 0.9)
    # Four sites, of which one may drop out and one collude.
    for (told, measured), factor in zip(deviations, (4, 4 / 2), strict=True):
        assert told == pytest.approx(once * factor**0.5) == pytest.approx(measured, rel=0.06)
    assert all(0.499 < own["weights"] <= 0.5 for own in summary["privacy"].values())
    budget = PrivacyBudget(RunFolder(tmp_path / "secure").client("chalk") / KEPT_FOLDER)
    assert (list(summary["privacy"]), len(budget.expenses())) == (list(SITES), 3)
    assert (summary["validation_accuracy"], summary["by_client"]) == (None, {})
    assert "noised_score" not in summary  # the noise would swamp so few


def _no_scores(client, request):
    assert not len(client.data.validation)
    return validation.validate(client, request)


def test_best_solves_a_head_on_its_warm_start_and_trains_on_only_if_asked(train, tmp_path):
    loose = (*FOUR, "history.enabled=false", "privacy.weights_epsilon=100", "privacy.sample_rate=1")
    loose += ("model.image_size=16",)
    summary = train(tmp_path / "once", *loose, recipe="best private secure")
    assert (summary["rounds"], summary["warm_start"]["used"]) == (1, True)
    assert summary["accuracy"] > summary["warm_start"]["test_accuracy"]
    assert "A head from noised sums replaced" in (tmp_path / "once/report.html").read_text()
    summary = train(
        tmp_path / "on", *loose, "privacy.planned_rounds=1", recipe="best private secure"
    )
    assert (summary["rounds"], summary["rounds_skipped"]) == (2, [])
    assert all(each.noised_validation for each in RunFolder(tmp_path / "on").manifests())
    assert all(90 < own["weights"] <= 100 for own in summary["privacy"].values())


def test_on_a_backbone_best_draws_for_every_class_and_gives_a_verdict(train, tmp_path):
    backbone = (*RESNET, *FOUR, "tuning.group_norm=false", "warm_start.images=60")
    summary = train(tmp_path / "run", *backbone, recipe="best private secure")
    assert (summary["rounds"], summary["images_generated"]) == (1, 60)
    assert summary["synthetic"]["finding"] == "cannot tell"
    assert summary["synthetic"]["margin"] > abs(summary["synthetic"]["lead"])


def test_frozen_keeps_to_an_epsilon_too(train, tmp_path):
    alone = ("clients.pooled=true", "privacy.weights_epsilon=100")
    summary = train(tmp_path / "run", *RESNET, *alone, recipe="frozen")
    assert list(summary["noised_solution"]["by_class"]) == ["zero", "one", "seven"]
    assert (summary["accuracy"] > 0.5, summary["sites_alone"]) == (True, {})


def test_sites_add_the_noise_of_the_strictest_and_spend_their_budget_once(
    consortium, digits, train, fedfill, small, deviations, tmp_path
):
    for name in SITES:
        limit = {"max_weights_epsilon": 0.3} if name == "scan" else {}
        consortium.site(name, consortium.data(name, digits), privacy=limit)
    changes = (
        *OVER_SITES,
        *NARROW,
        "secure.enabled=auto",
        "data.train=null",
        "clients.per_round=4",
    )
    presets = as_options([*small, *changes]) + [
        f"--preset={p}" for p in ("demo", "best-real", "private")
    ]
    status, output, warnings = fedfill("check", *presets)
    each = accounting.gaussian_noise(0.3, 1e-5, 0.9) / 2**0.5
    assert (status, output.count(f"{each:.2f}")) == (0, 4)
    assert "Too few patients to learn anything" in warnings
    summary = train(tmp_path / "run", *changes, recipe="best-real private")
    assert deviations[0][0] == pytest.approx(2 * each)
    assert [round(own["weights"], 1) for own in summary["privacy"].values()] == [4, 4, 0.3, 4]
    with pytest.raises(UntrainedError, match="its privacy budget is spent"):
        train(tmp_path / "again", *changes, recipe="best-real private")


def test_the_page_for_the_security_officer_follows_the_policy(fedfill, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def page(*assignments):
        status, output, _ = fedfill("site", "--name", "a", "--explain", *as_options(assignments))
        assert status == 0
        return " ".join(output.split())

    closed, open_ = page(), page("secure.required=false", "sums.send=true")
    assert "Trained weights: only inside a secure sum, under fedavg, flick -" in closed
    assert "Never: captions; features of single samples; text" in closed
    assert "readable by the coordinator, under best, frozen" in open_
    private = page("privacy.max_weights_epsilon=2")
    assert "at most ε = 2 over all runs" in private
    assert "held-back samples: only inside a secure sum, with noise, under fedavg -" in private
