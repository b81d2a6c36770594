"""Outputs that are not finite are named, and never scored."""

import json
import sys
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch

from fedfill import InputError
from fedfill.base import incidents
from fedfill.engine.loading import load, prepare
from fedfill.engine.scoring import answered
from fedfill.methods.fedavg.client import TRAIN
from fedfill.runs.gate import CANDIDATE, STANDING, comparison, objection
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import resolve
from fedfill.settings.federation import PromotionSettings
from fedfill.training.tally import NotFiniteError, Tally
from fedfill.training.trial import take_a_step
from tests.helpers import answering, write_folders

GOOD = Tally(seen=[50, 50], right=[45, 45], claimed=[50, 50])
SPOILT = Tally(seen=[50, 50], right=[49, 50], claimed=[49, 50])
QUICK = ("history.enabled=false", "clients.per_round=2")
NETWORKS = """
import torch
from torch import nn

def googlenet(classes, image_size):
    import torchvision
    return torchvision.models.googlenet(num_classes=classes, init_weights=False)

class Detached(nn.Linear):
    def forward(self, images):
        return super().forward(images.mean((2, 3))).detach()

def detached(classes, image_size):
    return Detached(3, classes)
"""


def enormous(weights):
    """Finite, so that no check of the weights finds fault with them."""
    return {n: t * 1e30 if n.endswith("weight") else t for n, t in weights.items()}


@pytest.fixture
def diverging(monkeypatch):
    """In round 2."""

    def answer(client, request):
        update = TRAIN.answer(client, request)
        return update.but(weights=enormous(update.weights)) if client.round == 2 else update

    monkeypatch.setattr("fedfill.methods.fedavg.steps.wild_shares", lambda *_: {})
    return answering(train=answer)


def test_a_diverged_model_is_neither_scored_nor_exported(train, diverging, tmp_path):
    with pytest.raises(InputError, match=r"diverged.*not finite.*training\.learning_rate"):
        train(tmp_path, *QUICK, recipe="fedavg", tamper=diverging)
    first, second = RunFolder(tmp_path).manifests()
    assert (first.accuracy is None, second.accuracy, second.validation) == (False, None, {})
    assert any("not finite" in each for each in second.incidents)
    assert not {"model", "summary.json"} & {path.name for path in tmp_path.iterdir()}


def test_early_stopping_exports_the_last_round_that_has_a_score(train, diverging, tmp_path):
    more = ("stopping.patience=3", "data.validation_fraction=0.3")
    summary = train(tmp_path, *QUICK, *more, recipe="fedavg", tamper=diverging)
    assert (summary["model_round"], summary["accuracy_by_round"][1]) == (1, None)


def test_a_run_whose_every_round_is_skipped_fails_and_says_why(train, tmp_path):
    with pytest.raises(InputError, match=r"(?s)Every round.*learning_rate.*NaN or infinity"):
        train(tmp_path, *QUICK, "training.learning_rate=1e12", "training.epochs=5", recipe="fedavg")
    assert not (tmp_path / "model").exists()


def test_evaluate_and_predict_refuse_such_a_model(train, fedfill, digits, tmp_path):
    train(tmp_path / "run", *QUICK, "rounds=1", recipe="fedavg")
    model = (tmp_path / "run/model").rename(tmp_path / "model")
    weights = safetensors.torch.load((file := model / "model.safetensors").read_bytes())
    safetensors.torch.save_file(enormous(weights), file)
    about = json.loads((model / "model.json").read_text())
    del about["seal"], about["weights_sha256"]
    (model / "model.json").write_text(json.dumps(about))
    images = write_folders(tmp_path / "images", digits[::20])
    for command in ("evaluate", "predict"):
        status, out, err = fedfill(command, model, images, "--json")
        assert (status, out, "not finite" in " ".join(err.split())) == (2, "", True), err


@pytest.mark.parametrize(("exchange", "others"), [(None, 5), ("s3://exchange", 1)])
def test_counts_with_a_gap_are_no_score(exchange, others):
    run = SimpleNamespace(settings=SimpleNamespace(sites=SimpleNamespace(exchange=exchange)))
    with pytest.raises(NotFiniteError, match="at north"):
        answered(run, {"north": SPOILT} | {f"site {n}": GOOD for n in range(others)})


def test_one_real_site_of_many_cannot_stop_a_run():
    run = SimpleNamespace(settings=SimpleNamespace(sites=SimpleNamespace(exchange="s3://exchange")))
    assert list(answered(run, {"north": SPOILT, "south": GOOD, "east": GOOD})) == ["south", "east"]
    assert any("not finite at north" in each for each in incidents.collect())


def test_the_gate_names_them_however_good_the_other_answers_are():
    tallies = {CANDIDATE: {"north": SPOILT, "south": GOOD}}
    found = objection(tallies, PromotionSettings(), ("a", "b"), 1, ())
    assert found == "Its outputs are not finite at north."
    mended = comparison({CANDIDATE: {"north": GOOD}, STANDING: {"north": SPOILT}}, "accuracy")
    assert ("not finite at north" in mended, mended.count("%")) == (True, 1)


@pytest.fixture
def with_own(small, tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text(NETWORKS)
    monkeypatch.syspath_prepend(tmp_path)

    def loaded(name):
        own = [f"model.code=theirs:{name}", "model.image_size=32"]
        return load(resolve(["demo", "fedavg"], assignments=[*small, *own]))

    yield loaded
    sys.modules.pop("theirs", None)


def test_a_network_with_auxiliary_outputs_trains(with_own):
    run = with_own("googlenet")
    before = run.classifier.weights()
    take_a_step(run.classifier, run.settings)
    torch.testing.assert_close(run.classifier.weights(), before, rtol=0, atol=0)


def test_a_network_that_cannot_learn_is_refused_before_the_first_round(with_own):
    with pytest.raises(InputError, match=r"model\.code: detached cannot be trained"):
        prepare(with_own("detached"))
