"""The training loss, from the clients to the report."""

import numpy as np
import pytest

from fedfill.methods.fedavg.client import TRAIN
from fedfill.runs.run_folder import RunFolder
from tests.consortium import OVER_SITES
from tests.helpers import SITES, answering

QUICK = ("history.enabled=false",)


def test_the_training_loss_is_the_clients_mean_also_in_a_secure_sum(train, tmp_path):
    told = []

    def noting(client, request):
        update = TRAIN.answer(client, request)
        told.append((client.round, update.loss, update.count))
        return update

    given = (*QUICK, "speed.batch_clients=1")
    train(tmp_path / "plain", *given, recipe="fedavg", tamper=answering(train=noting))
    train(tmp_path / "secure", *given, recipe="fedavg secure")
    rounds, losses, counts = np.array(told).T
    expected = [np.average(losses, weights=counts * (rounds == each)) for each in (1, 2)]
    for name in ("plain", "secure"):
        found = [each.training_loss for each in RunFolder(tmp_path / name).manifests()]
        assert found == pytest.approx(expected, rel=1e-3)
        assert f"round 2: {found[1]:.3g}" in (tmp_path / name / "report.html").read_text()


def test_a_site_that_keeps_its_scores_keeps_its_loss_too(consortium, digits, train, tmp_path):
    told = {}

    def noting(respond, call, request):
        reply = respond(call, request)
        if call.operation == "train":
            told[respond.__self__._name] = reply.fields["loss"]
        return reply

    silent = {"privacy": {"validation_counts": False}}, {"secure": {"own_score": False}}
    for name, policy in zip(SITES, (*silent, {}), strict=False):
        consortium.site(name, consortium.data(name, digits), noting, **policy)
    given = ("data.train=null", "rounds=1", "clients.per_round=3")
    train(tmp_path / "run", *OVER_SITES, *QUICK, *given, recipe="fedavg")
    pooled = RunFolder(tmp_path / "run").manifest(1).training_loss
    assert pooled > 0
    assert told == {"chalk": None, "notepad": None, "scan": pytest.approx(pooled)}
