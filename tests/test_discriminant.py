"""The head from sums is the pooled one, and its cross-validation is exact."""

from dataclasses import replace
from functools import reduce
from operator import add

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch.nn.functional import linear

from fedfill.methods.frozen.discriminant import SHRINKAGES, Discriminant
from fedfill.methods.frozen.messages import Trials
from fedfill.methods.frozen.sums import Sums

CLASSES = 4


def samples(each, width=12, seed=0, apart=0.5):
    random, labels = torch.Generator().manual_seed(seed), torch.arange(CLASSES).repeat(each)
    centres = torch.randn(CLASSES, width, generator=torch.Generator().manual_seed(99))
    noise = torch.randn(len(labels), width, generator=random) * torch.linspace(0.3, 2, width)
    return 5 + apart * centres[labels] + noise, labels


def accuracy(discriminant, features, labels):
    return (linear(features, **discriminant.head(1)).argmax(1) == labels).float().mean().item()


def test_without_shrinkage_it_is_scikit_learns():
    features, labels = samples(200)
    ours = linear(features, **Discriminant.of(Sums.of(features, labels, CLASSES)).head(0))
    theirs = LinearDiscriminantAnalysis().fit(features, labels).predict_proba(features)
    assert ours.softmax(1).numpy() == pytest.approx(theirs, abs=0.005)


@given(st.lists(st.integers(0, 6), min_size=80, max_size=80))
def test_any_partition_gives_the_pooled_head(holders):
    (features, labels), holders = samples(20), torch.tensor(holders)
    parts = (Sums.of(features[holders == n], labels[holders == n], CLASSES) for n in range(7))
    heads = (reduce(add, parts), Sums.of(features, labels, CLASSES))
    torch.testing.assert_close(*(Discriminant.of(s).head(0.1) for s in heads), atol=1e-3, rtol=0)


@pytest.mark.parametrize("size", [1, 3, 9])
def test_a_groups_answers_are_those_of_a_head_solved_without_it(size):
    features, labels = samples(9, width=50)
    whole = replace(Discriminant.of(Sums.of(features, labels, CLASSES)), allowance=0)
    groups = torch.arange(len(labels)) // size
    held_out = whole.held_out_logits(features, labels, groups)[SHRINKAGES.index(1)]
    for out in (groups == group for group in groups.unique()):
        rest = Discriminant.of(Sums.of(features[~out], labels[~out], CLASSES))
        # The divisor of the scatter, and the sphere, stay those of all samples.
        variances = rest.variances * rest.freedom / whole.freedom
        head = replace(rest, variances=variances, sphere=whole.sphere, allowance=0).head(1)
        expected = linear(features[out], **head).log_softmax(1).double()
        torch.testing.assert_close(held_out[out].log_softmax(1), expected, atol=1e-3, rtol=0)


def test_a_patients_other_images_do_not_vouch_for_a_label_that_nothing_explains():
    patients, labels = samples(15, width=100, apart=0)
    features = patients.repeat(4, 1) + 0.01 * samples(60, width=100, seed=1)[0]
    labels, rows = labels.repeat(4), torch.arange(240)
    discriminant = Discriminant.of(Sums.of(features, labels, CLASSES))
    by_image, by_patient = (
        (discriminant.held_out_logits(features, labels, groups)[0].argmax(1) == labels).sum() / 240
        for groups in (rows, rows % 60)
    )
    assert by_image > 0.95
    assert by_patient < 0.45


def test_synthetic_samples_count_for_much_where_real_ones_lack_and_little_where_they_abound():
    (features, labels), test = samples(2000, apart=1), samples(200, seed=2, apart=1)
    drawn, drawn_labels = samples(100, seed=1, apart=1)
    synthetic = Sums.of(drawn + 3, drawn_labels, CLASSES)  # all of them look different
    whole, lacking = (Sums.of(features[k], labels[k], CLASSES) for k in (labels >= 0, labels > 0))
    ceiling = accuracy(Discriminant.of(whole), *test)
    assert accuracy(Discriminant.of(lacking), *test) < 0.75
    assert accuracy(Discriminant.of(lacking, synthetic), *test) > ceiling - 0.03
    assert accuracy(Discriminant.of(whole, synthetic), *test) == pytest.approx(ceiling, abs=0.01)


@pytest.mark.parametrize("count", [1, 2, CLASSES])
def test_a_few_lone_samples_still_give_a_head_that_knows_them(count):
    features, labels = (each[:count] for each in samples(1))
    discriminant = Discriminant.of(Sums.of(features, labels, CLASSES))
    assert accuracy(discriminant, features, labels) == 1
    assert discriminant.held_out_logits(features, labels, labels).isfinite().all()


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda s: {"moments": s.moments[1:]}, "another shape"),
        (lambda s: {"features": s.features * torch.nan}, "not finite"),
        (lambda s: {"counts": -s.counts}, "impossible"),
        (lambda s: {"counts": s.counts * 1000}, "do not add up"),
        (lambda s: {"features": s.features * 2}, "contradict"),
    ],
)
def test_sums_that_no_samples_could_give_are_named(spoil, fault):
    sums = Sums.of(*samples(5), CLASSES)
    assert fault in sums.but(**spoil(sums)).fault(CLASSES, 12)
    assert sums.fault(CLASSES, 12) is None


def test_scores_that_no_samples_could_give_are_not_believed():
    nothing = Trials.none(2, CLASSES)
    some = nothing.but(seen=nothing.seen + 2, right=nothing.right + 1)
    assert some.is_possible(nothing)
    for changes in ({"right": some.right + 2}, {"loss": some.loss * torch.nan}, {"alone": 9}):
        assert not some.but(**changes).is_possible(nothing)
