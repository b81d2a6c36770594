"""HPFL's mathematics, against the values of its specification."""

import weakref

import numpy as np
import pytest
import torch

from fedfill.data.classes import ClassMap
from fedfill.data.decoding import decode_entries
from fedfill.data.holdings import Holdings
from fedfill.data.partition import proportional
from fedfill.methods.hpfl.choice import Rule, choose
from fedfill.methods.hpfl.label_shift import with_batch_prior
from fedfill.methods.hpfl.markers import Marker, mixed
from fedfill.methods.hpfl.plug_in import PlugIn, logits_of
from fedfill.methods.hpfl.selectors import SELECTORS, mmd
from fedfill.methods.hpfl.settings import HpflSettings
from fedfill.methods.hpfl.store import PlugInStore
from fedfill.settings import resolve
from fedfill.storage.store import Store
from fedfill.training.blueprints import blueprint_of
from fedfill.training.classifier import Classifier


def column(*values):
    return torch.tensor(values, dtype=torch.float32)[:, None]


def cloud(direction, rows=40, seed=0):
    """Features around a point on one axis."""
    noise = np.random.default_rng([direction, seed]).normal(0, 0.3, (rows, 16))
    return torch.from_numpy(noise + 4 * np.eye(16)[direction]).float()


def untrained(classes, *assignments):
    settings = resolve(["demo"], assignments=assignments)
    return Classifier.initial(blueprint_of(settings, classes), settings, torch.device("cpu"))


def test_mmd_has_the_specified_values():
    assert mmd(column(1), None)(column(0)) == pytest.approx(6.1863, abs=1e-4)
    assert mmd(column(10), None)(column(0)) == pytest.approx(6.1863, abs=1e-4)
    assert mmd(column(10), 1)(column(0)) == pytest.approx(10, abs=1e-4)
    assert mmd(column(3, 3), None)(column(3)) == 0


def test_the_marker_that_equals_the_batch_scores_zero_and_ties_go_by_name():
    a, b = (Marker.of(column(*rows), 0, 10, seed=0) for rows in ((0, 1), (10, 11)))
    (choice,) = choose([column(0, 1)], [("B", b), ("C", a), ("A", a)], Rule())
    assert (choice.plug_in, choice.score) == ("A", pytest.approx(0, abs=1e-6))


def test_noise_is_mixed_in_as_specified():
    assert [mixed(column(2), column(4), weight).item() for weight in (1, 0)] == [3, 2]
    marker = Marker.of(cloud(0, 5000), 1, 1000, seed=0)
    assert marker.rows.shape == (1000, 16)
    assert marker.rows.var(0).mean() == pytest.approx((0.09 + 0.09 + 0.2) / 4, rel=0.05)
    assert marker.spread() == pytest.approx(16 * 0.09, rel=0.1)


@pytest.mark.parametrize("name", SELECTORS)
def test_each_selector_finds_the_like_in_any_order_of_rows(name):
    score, batch = SELECTORS[name](cloud(0), None), cloud(0, 3, seed=1)
    assert score(batch) == pytest.approx(score(batch.flip(0)), abs=1e-5)
    assert score(batch) == pytest.approx(SELECTORS[name](cloud(0).flip(0), None)(batch), abs=1e-5)
    assert score(cloud(0)) == pytest.approx(0, abs=1e-4)
    assert score(cloud(1, 1)) > score(batch[:1])


def test_a_mixed_or_foreign_batch_falls_back():
    markers = {str(n): Marker.of(cloud(n), 1, 40, n) for n in range(4)}
    batches = [cloud(2, seed=1), torch.cat([cloud(n) for n in range(4)]), 3 * cloud(2)]

    def chosen(**settings):
        rule = Rule.of(((each, 40) for each in markers.values()), HpflSettings(**settings))
        return [each.plug_in for each in choose(batches, markers.items(), rule)]

    assert chosen() == ["2", None, None]
    assert None not in chosen(fallback=None)


def test_selection_holds_no_more_than_two_markers_at_once():
    alive, counts = weakref.WeakSet(), []

    def markers():
        for number in range(1000):
            alive.add(rows := cloud(number % 16, 2, seed=number))
            counts.append(len(alive))
            yield f"{number:04}", Marker(rows)

    (choice,) = choose([cloud(777 % 16, 2, seed=777)], markers(), Rule(bandwidth=1))
    assert (choice.plug_in, len(counts), max(counts)) == ("0777", 1000, 2)


def test_a_resnets_plug_in_has_5130_weights_and_leaves_the_backbone_alone(digits):
    chosen = ["model.name=resnet18", "model.pretrained=false"]
    classes = ClassMap(names=("zero", "one", "seven", *"abcdefg"))
    backbone = untrained(classes, *chosen)
    data = decode_entries("", digits[:20], classes, backbone.blueprint.medium, False)
    before = backbone.weights()
    plug_in = PlugIn.train(backbone, data, HpflSettings(), seed=0)
    assert sum(tensor.numel() for tensor in plug_in.head.values()) == 5130
    assert not torch.equal(plug_in.head["weight"], before["fc.weight"])
    assert all(torch.equal(tensor, before[name]) for name, tensor in backbone.weights().items())
    through_features = logits_of(backbone.linear_head(), backbone.features(data.pixels))
    assert torch.equal(through_features, backbone.logits(data.pixels))
    message = plug_in.to_message()
    assert {*message.tensors, *message.fields} == {
        "head/weight",
        "head/bias",
        "marker/rows",
        "count",
        "noise",
    }


def test_test_samples_are_dealt_as_the_clients_hold_their_class():
    def dealt(domains, first, second):
        holdings = {
            "a": Holdings(domains=[first], train=[30, 0], validation=0),
            "b": Holdings(domains=[second], train=[10, 0], validation=0),
        }
        labels = np.array([0] * 8 + [1] * 2)
        shares = proportional(labels, np.array(domains), holdings, np.random.default_rng(0))
        return [np.bincount(labels[rows], minlength=2).tolist() for rows in shares.values()]

    assert dealt(["all"] * 10, "all", "all") == [[6, 1], [2, 1]]
    assert dealt(["y"] * 10, "x", "y") == [[0, 1], [8, 1]]


def test_the_batchs_prior_tips_a_doubtful_sample():
    logits = torch.tensor([[3.0, 0]] * 9 + [[0, 0.5]])
    assert with_batch_prior(logits, torch.tensor([0.5, 0.5])).argmax(1).tolist() == [0] * 10


def test_pruning_keeps_the_first_of_twins_and_can_be_undone(tmp_path):
    backbone = untrained(ClassMap(names=("a", "b")))
    store = PlugInStore(Store(tmp_path), backbone)
    for name, rows in {"twin": cloud(0, seed=1), "first": cloud(0), "other": cloud(1)}.items():
        store.put(name, PlugIn.of(backbone.linear_head(), Marker(rows), len(rows)))
    store.publish(HpflSettings(prune=0.02))
    assert (store.in_use(), store.stands_for("twin")) == (["first", "other"], "first")
    assert store.choose(cloud(0, seed=1)).plug_in == "first"
    store.publish(HpflSettings())
    assert (len(store.in_use()), store.index.version) == (3, 2)
