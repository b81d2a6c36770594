"""Which round's model a run exports, and that it exports none that was never trained."""

import pytest

from fedfill.engine.validation import Scores
from fedfill.methods.fedavg.client import TRAIN
from fedfill.methods.fedavg.messages import Update
from tests.helpers import answering, as_options

FEW = ["clients.count=3", "clients.partition=iid", "clients.within_domains=false"]
FEW += ["history.enabled=false"]


@pytest.fixture
def run(prefect_api, small, fedfill, tmp_path):
    def call(*assignments):
        options = as_options([*small, *FEW, *assignments])
        return fedfill("run", "--preset", "demo", "--preset", "fedavg", "--out", tmp_path, *options)

    return call


@pytest.mark.parametrize(
    ("course", "skipped", "exported", "rounds"),
    [
        (["9--", "-1-", "--1"], [], 1, 3),  # no client in common
        (["91-", "8--", "9--", "999"], [], 1, 3),  # the hard client's absence is no gain
        (["5--", "-1-", "--1", "6--"], [], 4, 4),  # rounds that tell nothing use up no patience
        (["9--", "-1-", "-2-", "-2-"], [], 3, 4),  # the first client never returns
        (["---"] * 4, [], 4, 4),  # all withhold their counts
        (["555", "111", "111", "111", "222"], [1, 3, 4], 5, 5),  # the untrained model is not best
    ],
)
def test_a_gain_needs_clients_in_common(train, tmp_path, course, skipped, exported, rounds):
    """A round of the course gives each client's right answers out of ten, or `-` for none."""

    def scoring(client, request):
        mark = course[client.round - 1][int(client.name[-1])]
        right, seen = (0, 0) if mark == "-" else (int(mark), 10)
        tally = {"seen": [seen, 0, 0], "right": [right, 0, 0], "claimed": [seen, 0, 0]}
        return Scores(tallies=dict.fromkeys(request.models, tally))

    def training(client, request):
        absent = client.round in skipped
        return Update(count=0) if absent else TRAIN.answer(client, request)

    given = [*FEW, f"rounds={len(course)}", "stopping.patience=2"]
    tamper = answering(validate=scoring, train=training)
    summary = train(tmp_path, *given, recipe="fedavg", tamper=tamper)
    assert (summary["model_round"], summary["rounds"]) == (exported, rounds)


def test_a_run_whose_every_round_was_skipped_fails_and_says_why(run, tmp_path):
    status, _, errors = run("training.learning_rate=1e30", "training.epochs=3")
    assert (status, "Every round was skipped" in errors) == (2, True)
    assert "holds NaN or infinity" in errors.partition("Every round was skipped")[2]
    assert not (tmp_path / "model").exists()
    assert not (tmp_path / "summary.json").exists()
