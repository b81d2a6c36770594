"""The base algorithms, against steps worked out by hand on a model of one weight."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from fedfill.base import incidents
from fedfill.methods.fedavg import memory
from fedfill.methods.fedavg.messages import GlobalState, Update
from fedfill.modalities.image.augmentation import Augmenter
from fedfill.settings.learning import Augmentation, ServerSettings, TrainingSettings
from fedfill.storage.store import Store
from fedfill.training.aggregation import gradient_diversity, server_step, weighted_mean
from fedfill.training.descent import Descent, learning_rate
from fedfill.training.loop import fit

PLAIN = {"learning_rate": 0.1, "momentum": 0, "weight_decay": 0}


def weights(value):
    return {"weight": torch.tensor([[float(value)]])}


def value_of(tensors):
    return pytest.approx(tensors["weight"].item(), abs=1e-5)


def descend(settings, start, target, steps, correction=None, number=1):
    """The loss is (w - target)² / 2, so its gradient is w - target."""
    network = nn.Linear(1, 1, bias=False)
    network.load_state_dict(start)
    descent = Descent(network.named_parameters(), settings, number, correction or {})
    fit(descent, range(steps), lambda _: (network.weight - target).square().sum() / 2)
    return {"weight": network.weight.detach()}, descent.mean_gradient()


class Federation:
    """Clients a and b want the weight at 0 and at 4. It starts at 1."""

    def __init__(self, home, **settings):
        self.home, self.settings = home, TrainingSettings(**PLAIN | settings)
        self.state, self.number = GlobalState(weights=weights(1)), 0

    def train(self, name, steps):
        client = SimpleNamespace(
            name=name,
            round=self.number,
            state=Store(self.home / name),
            settings=SimpleNamespace(training=self.settings),
            classifier=SimpleNamespace(parameter_names=lambda: ["weight"], network=nn.Identity()),
        )
        heard = memory.announce(self.state, self.settings, ["weight"])
        kept = memory.Memory(client, heard)
        start, target = self.state.weights | kept.own, {"a": 0, "b": 4}[name]
        end, gradient = descend(self.settings, start, target, steps, kept.correction())
        return Update(weights=end, control=kept.keep(end, gradient), memory_lost=kept.lost, count=1)

    def round(self, steps=1, counted="ab"):
        self.number += 1
        replies = {name: self.train(name, steps) for name in "ab"}
        usable = [(name, replies[name]) for name in counted]
        state = memory.absorb(self.state, usable, self.settings, ["weight"], self.number)
        mean = weighted_mean((reply.weights, 1) for _, reply in usable)
        if self.settings.dynamic:
            mean = memory.dynamic_target(mean, state, self.settings.dynamic, 2)
        self.state = state.but(weights=mean)
        return [value_of(reply.weights) for reply in replies.values()]


def test_fedprox():
    # 1 - 0.1 * 1 = 0.9, then 0.9 - 0.1 * (0.9 + 2 * (0.9 - 1)) = 0.83
    end, _ = descend(TrainingSettings(**PLAIN, proximal=2), weights(1), 0, steps=2)
    assert value_of(end) == 0.83


@pytest.mark.parametrize(
    ("together", "number", "expected"),
    [
        (True, 1, 4 - 0.1 * 3),  # 4 + 0.5 * 4 is clipped to 3
        (False, 1, 4 - 0.1 * (3 + 0.5 * 4)),
        (False, 3, 4 - 0.1 * (3 + 0.125 * 4)),
    ],
)
def test_fednar_clips_the_decay_with_the_gradient(together, number, expected):
    nar = {"weight_decay": 0.5, "weight_decay_factor": 0.5, "clip_norm": 3, "clip_decay": together}
    end, _ = descend(TrainingSettings(**PLAIN | nar), weights(4), 0, steps=1, number=number)
    assert value_of(end) == expected


def test_scaffold(tmp_path):
    federation = Federation(tmp_path, control=1)
    # The gradients 1 and -3 become the controls, and their mean is -1.
    assert federation.round() == [0.9, 1.3]
    # From 1.1: a steps by 1.1 + (-1 - 1) and b by -2.9 + (-1 + 3), which is the same.
    assert federation.round() == [1.19, 1.19]
    assert value_of(federation.state.drift) == 1.1 - 2.9


def test_scaffolds_control_is_the_papers_second_form():
    settings, own, mean = TrainingSettings(**PLAIN, control=1), 0.5, -0.25
    end, gradient = descend(settings, weights(1), 0, 3, correction=weights(mean - own))
    assert value_of(gradient) == own - mean + (1 - end["weight"].item()) / (3 * 0.1)


def test_feddyn(tmp_path):
    federation = Federation(tmp_path, dynamic=0.5)
    assert federation.round() == [0.9, 1.3]
    # The linear terms are 0.05 and -0.15, so the model is 1.1 + 0.05 / 0.5.
    assert value_of(federation.state.weights) == 1.2
    assert federation.round() == [1.2 - 0.1 * (1.2 - 0.05), 1.2 - 0.1 * (-2.8 + 0.15)]


def test_an_update_that_did_not_count_leaves_no_memory(tmp_path):
    federation = Federation(tmp_path, control=1)
    federation.round()
    federation.round(counted="a")
    # b still goes by -3, and the mean control is (1.1 - 3) / 2.
    assert federation.round()[1] == 1.19 - 0.1 * (1.19 - 4 - 0.95 + 3)
    assert Store(tmp_path / "b/memory").names() == ["1.safetensors", "3.safetensors"]


def test_when_a_client_loses_its_memory_all_begin_afresh(tmp_path):
    federation = Federation(tmp_path, control=1)
    federation.round()
    Store(tmp_path).remove("b")
    incidents.collect()
    federation.round()
    assert incidents.collect() == ["b lacks its memory of earlier rounds, so all begin afresh."]
    assert (federation.state.drift, federation.state.remembered) == ({}, {})


def test_training_alone_never_takes_the_average(tmp_path):
    federation = Federation(tmp_path, own_layers="all")
    federation.round()
    assert federation.round() == [0.81, 1.57]


def test_fedavgm():
    settings = ServerSettings(momentum=0.5, learning_rate=2)
    first, moments = server_step(weights(1), weights(0.9), ["weight"], {}, settings)
    second, _ = server_step(first, weights(0.7), ["weight"], moments, settings)
    assert [value_of(first), value_of(second)] == [0.8, 0.8 - 2 * (0.5 * 0.1 + 0.1)]


def test_fedadams_first_step_is_its_rate():
    settings = ServerSettings(optimiser="adam", learning_rate=0.1)
    assert value_of(server_step(weights(1), weights(0.6), ["weight"], {}, settings)[0]) == 0.9


def test_the_mean_goes_by_sample_counts():
    assert value_of(weighted_mean([(weights(1), 10), (weights(5), 30)])) == 4


@pytest.mark.parametrize(("other", "expected"), [([0, 1], 1), ([1, 0], 0.5), ([-1, 0], None)])
def test_gradient_diversity(other, expected):
    updates = [{"w": torch.tensor(each)} for each in ([1, 0], other)]
    assert gradient_diversity(updates, {"w": torch.zeros(2)}, ["w"]) == expected


def test_the_rate_falls_along_a_cosine_and_then_stays():
    settings = TrainingSettings(learning_rate=1, decay_rounds=4, final_share=0.2)
    assert [learning_rate(settings, n) for n in (1, 3, 5, 99)] == pytest.approx([1, 0.6, 0.2, 0.2])


@pytest.mark.parametrize("change", ["shift", "warp", "elastic", "jitter", "flip", "recolour"])
def test_each_augmentation_is_seeded_and_drawn_for_each_image(change):
    image = torch.rand(3, 16, 16, generator=torch.Generator().manual_seed(0))
    images, still = image.expand(12, -1, -1, -1), {"chance": 1, "shift": 0, "warp": 0}

    def augmented(**settings):
        return Augmenter(Augmentation(**still | settings), np.random.default_rng(0))(images)

    changed = augmented(**{change: 0.5})
    assert torch.allclose(augmented(), images, atol=1e-5)
    assert torch.equal(changed, augmented(**{change: 0.5}))
    assert changed.std(0).max() > 0.05
    assert 0 <= changed.min() <= changed.max() <= 1 + 1e-6
