"""The evidence from counts, against scikit-learn's and SciPy's figures from single scores."""

import numpy as np
import pytest
import torch
from scipy.stats import binomtest, norm
from sklearn.metrics import confusion_matrix, roc_auc_score

from fedfill.engine.sums.layout import Layout
from fedfill.engine.transports.sites import REPLY_MARGIN_BYTES
from fedfill.engine.validation import Scores
from fedfill.training.census import MOST_CONFUSED, Census
from fedfill.training.evidence import Evidence, Findings
from fedfill.training.intervals import area, rate
from fedfill.training.objectives import AnyOfLabels, OneOfClasses

ONE = OneOfClasses()


def answers(count=600, classes=4, scale=2.0, seed=0):
    """Logits that are calibrated, as the labels are drawn from them."""
    random = torch.Generator().manual_seed(seed)
    logits = scale * torch.randn(count, classes, generator=random)
    return logits, torch.multinomial(logits.softmax(1), 1, generator=random)[:, 0].numpy()


@pytest.mark.parametrize("sharpness", [0.3, 1, 5])
def test_counts_of_two_sites_give_the_figures_of_their_samples_together(sharpness):
    logits, labels = answers()
    logits, names = sharpness * logits, ("10", "11", "8", "9")
    sites = {"north": slice(0, 100), "south": slice(100, None)}
    censuses = [(name, Census.of(ONE, logits[own], labels[own])) for name, own in sites.items()]
    evidence = Evidence.model_validate_json(Evidence.of(censuses, names).model_dump_json())
    scores = logits.double().softmax(1).numpy()
    said, pooled = scores.argmax(1), evidence.pooled

    assert list(pooled.by_class) == ["8", "9", "10", "11"]
    matrix = confusion_matrix(labels, said, labels=[2, 3, 0, 1])
    assert evidence.confusion == [(*cell, matrix[cell]) for cell in np.ndindex(4, 4)]
    assert evidence.by_domain["north"].right == (said == labels)[:100].sum()
    for place, name in enumerate(names):
        own, has, says = pooled.by_class[name], labels == place, said == place
        assert own.sensitivity.value == says[has].mean()
        assert own.specificity.value == (~says)[~has].mean()
        assert own.precision.value == has[says].mean()
        assert own.auroc == pytest.approx(roc_auc_score(has, scores[:, place]), abs=0.003)
    gaps = np.bincount(
        (scores.max(1) * 10).astype(int).clip(max=9), (said == labels) - scores.max(1)
    )
    assert pooled.calibration_error.value == pytest.approx(abs(gaps).sum() / 600, abs=0.002)
    assert (pooled.calibration_error.low == 0) == (sharpness == 1)


def test_several_labels_have_figures_each_at_its_threshold_and_no_confusion():
    logits, _ = answers()
    truth = (torch.rand(logits.shape, generator=torch.manual_seed(1)) < logits.sigmoid()).long()
    objective = AnyOfLabels(thresholds := torch.tensor([-1.0, 0, 1, 2]))
    census = Census.of(objective, logits - thresholds, truth.numpy())
    tally = objective.count(logits - thresholds, truth.numpy())
    assert Census.believed(census.tensors(), tally, exclusive=False)
    evidence = Evidence.of([("all", census)], "abcd")
    pooled = evidence.pooled
    assert (evidence.confusion, (pooled.right, pooled.count)) == ([], tally.counts)
    assert pooled.by_class["d"].true_positives == ((logits[:, 3] > 2) * truth[:, 3]).sum()
    assert sum(band.size for band in pooled.reliability) == 4 * 600
    assert pooled.calibration_error.low == 0


def test_a_class_without_samples_has_no_figures_that_need_some():
    found = Findings.of(Census.of(ONE, torch.tensor([[3.0, 0], [2, 0]]), np.array([0, 0])), "ab")
    first, second = found.rows()
    assert (first["sensitivity"], first["specificity"]) == ("100.0% (34.2 to 100.0)", "n/a")
    assert [second[key] for key in ("sensitivity", "precision", "AUROC")] == ["n/a"] * 3


@pytest.mark.parametrize(("hits", "count"), [(0, 5), (5, 5), (1, 3), (480, 500)])
def test_a_share_has_wilsons_interval(hits, count):
    exact = binomtest(hits, count).proportion_ci(method="wilson")
    assert rate(hits, count) == pytest.approx((hits / count, *exact), abs=1e-6)


@pytest.mark.parametrize(("apart", "positives"), [(1, 40), (3, 8)])
def test_the_interval_of_an_auroc_holds_the_true_one(apart, positives):
    random, true = np.random.default_rng(0), norm.cdf(apart / 2**0.5)
    sick, well = apart + random.normal(size=(400, positives, 1)), random.normal(size=(400, 1, 80))
    found = [area(each, positives, 80) for each in (sick > well).mean((1, 2))]
    assert 0.93 <= np.mean([each.low <= true <= each.high for each in found]) < 1


def moved(name, source, target):
    def change(tensors):
        tensors[name][source] -= 1
        tensors[name][target] += 1

    return change


@pytest.mark.parametrize(
    "change",
    [
        lambda tensors: tensors.pop("scores"),
        lambda tensors: tensors.update(more=torch.zeros(1)),
        lambda tensors: tensors.update(scores=tensors["scores"].float()),
        lambda tensors: tensors.update(confusion=tensors["confusion"][:0, :0]),
        lambda tensors: tensors["sureness"].mul_(1000),
        moved("sureness", (1, 0), (1, 60)),  # below zero, with the same sum
        moved("scores", (0, 0, 40), (0, 1, 40)),
        moved("outcomes", (0, 1, 0), (0, 1, 1)),
        moved("confusion", (0, 1), (0, 2)),
    ],
)
def test_a_census_that_the_tally_belies_is_not_believed(change):
    logits, labels = answers()
    sent, tally = Census.of(ONE, logits, labels).tensors(), ONE.count(logits, labels)
    assert Census.believed(sent, tally, exclusive=True)
    change(sent)
    assert Census.believed(sent, tally, exclusive=True) is None


def test_a_census_survives_the_vector_of_a_secure_sum():
    def reply(logits, labels):
        census = Census.of(ONE, logits, labels).tensors()
        return Scores(tallies={"served": ONE.count(logits, labels)}, census=census)

    logits, labels = answers()
    layout, halves = Layout(reply(logits[:0], labels[:0])), (slice(0, 50), slice(50, None))
    first, second = (reply(logits[own], labels[own]) for own in halves)
    total = layout.rebuild(layout.flatten(first) + layout.flatten(second), 4)
    expected = reply(logits, labels).to_message().to_bytes()
    assert total.to_message().to_bytes() == (first + second).to_message().to_bytes() == expected


@pytest.mark.parametrize("classes", [MOST_CONFUSED, 10_000])
def test_a_census_of_the_most_classes_fits_in_a_reply(classes):
    sent = Scores(census=Census.zero(classes, exclusive=True).tensors())
    assert sent.size() < 0.8 * REPLY_MARGIN_BYTES
