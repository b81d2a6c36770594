"""What a scheduled run refuses to promote under default settings, and what it lets through."""

import json

import pytest
import torch

from fedfill.apps.schedule import promotion
from fedfill.engine import validation
from fedfill.methods.fedavg import client as fedavg
from fedfill.methods.fedavg.messages import Update
from fedfill.runs.run_folder import RunFolder
from fedfill.runs.stints import read_stints
from fedfill.storage.message import Message
from tests.consortium import OVER_SITES
from tests.helpers import SITES, write_folders
from tests.service import Service, answer_with

QUICK = ("history.enabled=false", "clients.count=3", "clients.partition=iid")
QUICK += ("clients.within_domains=false",)
PERFECT = ["9/9 9/9 9/9"]


@pytest.fixture
def stint(prefect_api, small, tmp_path, monkeypatch):
    """Run one in which each client gives the counts `RIGHT/SEEN` of zero, one and seven."""
    service, script = Service(tmp_path / "run", ["fedavg"], [*small, *QUICK]), {}

    def tally(model, client):
        lines = [*script[model], "0/0 0/0 0/0", "0/0 0/0 0/0"]
        pairs = [map(int, pair.split("/")) for pair in lines[int(client.name[-1])].split()]
        right, seen = map(list, zip(*pairs, strict=True))
        return {"seen": seen, "right": right, "claimed": seen}

    def scripted(client, request):
        if "candidate" not in (models := request.models):
            return validation.validate(client, request)
        return validation.Scores(tallies={model: tally(model, client) for model in models})

    def run(candidate, standing=None, **choices):
        script.update(candidate=candidate, standing=standing)
        return service.run(**choices)

    answer_with(monkeypatch, validate=scripted)
    return run


def test_a_first_model_must_beat_a_guess_and_find_every_class(stint, fedfill, tmp_path):
    refused = [
        (["0/30 0/30 0/30"], "balanced accuracy is 0.0%"),
        (["12/30 11/30 12/30"], "not clearly better than chance"),
        (["95/95 0/5 0/0"], "always naming one class gives 50.0%"),
        (["1/1 1/1 0/0"], "Too few validation images"),
        (["0/0 0/0 0/0"], "No site gave validation counts"),
        (["40/40 0/0 0/0"], "all of one class"),
        (["50/50 50/50 0/5"], "nothing right of a class: seven (0 of 5)"),
        (["50/50 50/50 50/50", "0/2 0/2 0/2"], "nothing right of a site: client-01 (0 of 6)"),
    ]
    for counts, reason in refused:
        ending = stint(counts)
        assert (ending.name, reason in ending.message) == ("Rejected", True), ending.message
    assert not (tmp_path / "run/promoted").exists()

    # Less often right than "always zero", but it finds the rare class.
    assert stint(["89/95 5/5 0/0"]).name == "Promoted"
    listed = json.loads(fedfill("promotions", tmp_path / "run", "--json")[1])
    assert listed["standing"] == len(refused) + 1
    assert refused[0][1] in listed["stints"][0]["reason"]


def test_a_better_total_does_not_excuse_a_lost_class_or_site(stint):
    assert stint(PERFECT).name == "Promoted"
    refused = [
        (["95/95 0/5 0/0"], ["89/95 5/5 0/0"], "class: one (0 of 5 right, against 5 for"),
        (["95/95 50/50 1/5"], ["85/95 50/50 5/5"], "class: seven (1 of 5 right"),
        (["95/95 50/50 0/3"], ["85/95 50/50 3/3"], "class: seven (0 of 3 right"),
        (["990/1000 70/100 0/0"], ["900/1000 95/100 0/0"], "class: one (70 of 100 right"),
        (
            ["200/200 200/200 0/0", "2/10 2/10 0/0"],
            ["180/200 180/200 0/0", "9/10 9/10 0/0"],
            "site: client-01 (4 of 20 right, against 18",
        ),
        (["10/30 10/30 10/30"], ["9/30 9/30 9/30"], "not clearly better than chance"),
    ]
    for candidate, standing, reason in refused:
        ending = stint(candidate, standing)
        assert (ending.name, reason in ending.message) == ("Rejected", True), ending.message


def test_noise_and_the_mending_of_a_lopsided_model_are_let_through(stint):
    assert stint(["30/30 30/30 0/2"]).name == "Promoted"
    for candidate, standing in [
        (["95/95 50/50 3/5"], ["90/95 50/50 5/5"]),
        (["95/95 50/50 0/1"], ["90/95 50/50 1/1"]),
        (["99/100 84/100 0/0"], ["92/100 90/100 0/0"]),
        (["85/100 90/100 0/0"], ["100/100 40/100 0/0"]),
    ]:
        ending = stint(candidate, standing)
        assert ending.name == "Promoted", ending.message


def test_the_metric_and_the_floor_are_the_operators(stint):
    assert stint(PERFECT).name == "Promoted"
    pair = ["85/85 4/5 0/0", "13/15 8/15 0/0"], ["80/85 5/5 0/0", "14/15 10/15 0/0"]
    for choices, outcome, reason in [
        ({"metric": "balanced_accuracy"}, "Rejected", "accuracy is 79.0%, against 84.5%"),
        ({"metric": "worst_site_accuracy"}, "Rejected", "is 70.0%, against 80.0%"),
        ({"floor": 0.71}, "Rejected", "floor of 71.0% at client-01 (70.0%)"),
        ({"floor": 0.1, "patience": 5}, "Rejected", "could not be checked at client-02"),
        ({"quorum": 3}, "Rejected", "Only 2 of the sites scored it"),
        ({"floor": 0.7}, "Promoted", "is 91.7%, against 90.8%"),
    ]:
        ending = stint(*pair, **choices)
        assert (ending.name, reason in ending.message) == (outcome, True), ending.message


def test_a_model_whose_outputs_overflow_is_rejected(prefect_api, small, tmp_path, monkeypatch):
    def overflowing(classifier, pixels):
        return torch.full((len(pixels), 3), torch.nan)

    monkeypatch.setattr("fedfill.training.classifier.Classifier.logits", overflowing)
    settings = [*small, *QUICK, "data.validation_fraction=0.3"]
    ending = Service(tmp_path / "run", ["fedavg"], settings).run()
    assert (ending.is_failed(), "outputs are not finite" in ending.message) == (True, True)
    (verdict,) = (each.verdict for each in read_stints(RunFolder(tmp_path / "run")))
    assert (verdict.outcome, verdict.metrics, "diverged" in verdict.reason) == (
        "rejected",
        {},
        True,
    )


def test_weights_that_are_not_finite_are_rejected_whatever_the_counts(stint, tmp_path, monkeypatch):
    def spoilt(*given, checkpoint=promotion.checkpoint):
        state = Message.from_bytes(checkpoint(*given))
        nans = {name: t * torch.nan for name, t in state.tensors.items() if t.is_floating_point()}
        return Message(state.tensors | nans, state.fields).to_bytes()

    monkeypatch.setattr(promotion, "checkpoint", spoilt)
    ending = stint(PERFECT)
    assert (ending.name, "NaN or infinity" in ending.message) == ("Rejected", True), ending.message
    assert not (tmp_path / "run/promoted").exists()


def test_a_stint_that_trained_nothing_fails_and_the_next_begins_anew(stint, tmp_path, monkeypatch):
    def without_images():
        answer_with(monkeypatch, train=lambda *_: Update(count=0))

    without_images()
    ending = stint(PERFECT)
    assert (ending.is_failed(), "Every round was skipped" in ending.message) == (True, True)
    assert not (tmp_path / "run/model").exists()
    answer_with(monkeypatch, train=fedavg.train)
    assert "Stint 2 was promoted" in stint(PERFECT).message
    without_images()
    assert "rejected. No round changed the model" in stint(PERFECT, PERFECT).message


def test_one_site_of_five_cannot_promote(consortium, prefect_api, small, digits, tmp_path):
    def not_scoring(respond, call, request):
        judging = any(name.startswith("models/candidate/") for name in request.tensors)
        return 1 / 0 if judging else respond(call, request)

    data = write_folders(tmp_path / "images", digits)
    consortium.site("client-00", data)
    for name in SITES:
        consortium.site(name, data, not_scoring)
    ending = Service(tmp_path / "run", ["fedavg"], [*small, *OVER_SITES, QUICK[0]]).run()
    assert ending.name == "Rejected"
    assert "Only 1 of the sites scored it, and clients.quorum asks for 3" in ending.message
