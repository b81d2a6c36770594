from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from fedfill import InputError
from fedfill.base.hardware import choose_device, use_threads
from fedfill.engine.models import load_model
from fedfill.runs.models import save_model
from fedfill.settings import resolve
from fedfill.settings.learning import TuningSettings
from fedfill.storage.store import Store
from fedfill.training.aggregation import find_fault
from fedfill.training.batches import fetched, shuffled_batches
from fedfill.training.descent import Descent
from fedfill.training.local import logit_offsets, train_locally
from fedfill.training.loop import fit
from fedfill.training.metrics import score
from tests.helpers import untrained

PIXELS = np.random.default_rng(0).integers(0, 256, (33, 32, 32, 3), dtype=np.uint8)
LABELS = np.arange(33) % 2
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.mps.is_available(), reason="no MPS")),
]


def build(*assignments, device="cpu"):
    settings = resolve(["demo"], assignments=["model.pretrained=false", *assignments])
    return untrained(settings, "ab", choose_device(device)), settings


def trained(classifier, settings, count=33):
    copy = classifier.with_weights(classifier.weights())
    train_locally(copy, PIXELS[:count], LABELS[:count], settings.training, settings.tuning, 0)
    return copy


@given(st.integers(1, 200), st.integers(2, 70))
def test_batches_hold_every_row_and_none_is_a_lone_leftover(count, size):
    batches = shuffled_batches(count, size, np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(count))
    assert all(min(2, count) <= len(batch) <= size + 1 for batch in batches)


@pytest.mark.parametrize("size", [2, 50, 400])
def test_batches_that_are_fetched_together_are_those_fetched_alone(size):
    classifier, _ = build()
    rows = np.random.default_rng(0).integers(0, len(LABELS), 401)
    batches = np.split(rows, range(size, len(rows), size))
    together = fetched(classifier, PIXELS, LABELS, batches)
    for own, (images, targets) in zip(batches, together, strict=True):
        assert torch.equal(images, classifier.images(PIXELS, own))
        assert targets.tolist() == LABELS[own].tolist()


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_descent_takes_the_steps_of_pytorchs_own_optimiser(momentum):
    classifier, settings = build(f"training.momentum={momentum}", "training.weight_decay=0.01")
    ours, theirs = (classifier.with_weights(classifier.weights()) for _ in range(2))
    descent = Descent(ours.network.named_parameters(), settings.training, 1, {})
    rate = settings.training.learning_rate
    optimiser = torch.optim.SGD(
        theirs.network.parameters(), rate, momentum, weight_decay=0.01, fused=True
    )
    for _ in range(3):
        fit(descent, [PIXELS], lambda pixels: ours.forward(pixels).square().mean())
        optimiser.zero_grad()
        theirs.forward(PIXELS).square().mean().backward()
        optimiser.step()
    torch.testing.assert_close(ours.weights(), theirs.weights(), rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("count", [1, 5, 33])
def test_batch_norm_on_a_one_pixel_map_trains_on_any_number_of_images(count, device):
    classifier, settings = build("model.name=resnet10t", "training.epochs=1", device=device)
    before, after = classifier.weights(), trained(classifier, settings, count).weights()
    assert find_fault(after, before) is None
    assert not torch.equal(after["fc.weight"], before["fc.weight"])


def test_dropout_repeats_when_clients_train_side_by_side():
    classifier, settings = build()
    classifier.network.features.append(torch.nn.Dropout(0.5))

    def head(_):
        use_threads(1)
        return trained(classifier, settings).weights()["head.weight"]

    with ThreadPoolExecutor(2) as threads:
        first, *others = threads.map(head, range(4))
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize(
    "assignments",
    [
        ["model.name=resnet18.a1_in1k", "model.pretrained=true"],
        ["model.name=test_vit"],
        ["model.name=test_efficientnet", "tuning.enabled=true"],
        ["tuning.enabled=true"],
    ],
)
def test_an_export_predicts_exactly_as_the_trained_model(tmp_path, assignments):
    classifier = trained(*build(*assignments), count=5)
    save_model(classifier, Store(tmp_path))
    loaded = load_model(tmp_path, torch.device("cpu"))
    assert torch.equal(loaded.logits(PIXELS), classifier.logits(PIXELS))
    if "tuning.enabled=true" in assignments:
        assert not any("running_mean" in name for name in loaded.weights())


def test_an_unknown_model_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean resnet18"):
        build("model.name=resnet-18")


def test_logit_offsets_are_the_smoothed_log_prior():
    labels, on = np.array([0] * 6 + [1]), TuningSettings(enabled=True, prior_smoothing=1)
    model = untrained(resolve(["demo"]))
    assert logit_offsets(model, labels, on).exp().tolist() == pytest.approx([0.7, 0.2, 0.1])
    assert logit_offsets(model, labels, TuningSettings()).tolist() == [0, 0, 0]


def test_scores_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    probabilities, labels = random.dirichlet([1] * 3, 90), random.choice(3, 90, p=[0.6, 0.3, 0.1])
    scores, predicted = score(probabilities, labels, "abc"), probabilities.argmax(1)
    assert [scores.accuracy, scores.balanced_accuracy, scores.precision, scores.auroc] == (
        pytest.approx(
            [
                reference.accuracy_score(labels, predicted),
                reference.balanced_accuracy_score(labels, predicted),
                reference.precision_score(labels, predicted, average="macro"),
                reference.roc_auc_score(labels, probabilities, multi_class="ovr"),
            ]
        )
    )


def test_undefined_scores_are_none():
    scores = score(np.array([[0.9, 0.1]]), np.array([0]), "ab")
    assert (scores.auroc, scores.by_class["b"].recall, scores.balanced_accuracy) == (
        None,
        None,
        None,
    )
