"""The guarantees: bounded influence, secret noise, and budgets that never roll back."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from fedfill import InputError
from fedfill.apps.leakage.audit import Closeness
from fedfill.apps.site.site import Site
from fedfill.data.classes import ClassMap
from fedfill.engine.generation import private_styles
from fedfill.engine.generation.styles import public_styles
from fedfill.engine.loading import load
from fedfill.methods.fedavg.client import TRAIN
from fedfill.methods.fedavg.messages import Broadcast
from fedfill.methods.fedavg.method import FedAvg
from fedfill.modalities.image.decoding import decode
from fedfill.runs.privacy import accounting
from fedfill.runs.privacy.budget import PrivacyBudget
from fedfill.runs.privacy.statement import guarantees
from fedfill.runs.records import RoundRecord
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import resolve
from fedfill.storage.mailbox.listener import RefusalError
from fedfill.storage.mailbox.protocol import Call
from fedfill.storage.message import Message
from fedfill.storage.store import Store
from fedfill.synthesis.scorer import ClipScorer
from fedfill.training.local import Guidance
from fedfill.training.private_descent import (
    Steps,
    require_private_layers,
    secret_generator,
    train_privately,
)
from tests.consortium import open_policy
from tests.helpers import as_options, untrained, write_folders
from tests.test_site_policy import RUN, offer

CPU = torch.device("cpu")
CLASSES = ClassMap(names=("zero", "one", "seven"))
COLOURS = public_styles(resolve(["demo"]).privacy)
ONE_STEP = [
    "privacy.weights_epsilon=4",
    "training.momentum=0",
    "training.weight_decay=0",
    "training.learning_rate=1",
]


def private_step(digits, noise, *assignments, sample_rate=1, patients=None):
    """The change to the weights, times the expected size of the batch."""
    settings = resolve(["demo", "fedavg"], None, [*ONE_STEP, "privacy.clip_norm=0.5", *assignments])
    classifier = untrained(settings)
    before, pixels = classifier.weights(), np.stack([decode(each.content) for each in digits])
    labels = CLASSES.indices([each.label for each in digits], "")
    patients, steps = (
        patients or [f"p{n}" for n in range(len(digits))],
        Steps(noise, sample_rate, 1),
    )
    train_privately(classifier, pixels, labels, patients, settings, steps, Guidance())
    change = torch.cat([(t - before[name]).flatten() for name, t in classifier.weights().items()])
    return change * len(set(patients)) * sample_rate


def test_one_image_moves_a_step_by_at_most_the_clipping_norm(digits):
    prior = ["tuning.enabled=true", "training.batch_size=4"]
    with_it, without = (private_step(digits[start:20], 0, *prior) for start in (9, 10))
    assert (with_it - without).norm() == pytest.approx(0.5, abs=1e-3)


def test_so_does_a_patient_with_many(digits):
    patients = ["many"] * 9 + ["a", "b"]
    with_them = private_step(digits[:11], 0, patients=patients)
    assert (with_them - private_step(digits[9:11], 0)).norm() == pytest.approx(0.5, abs=1e-3)


def test_the_noise_has_its_stated_size_even_in_an_empty_batch_and_never_repeats(digits):
    first, second = (private_step(digits[:4], 3, sample_rate=1e-6) for _ in range(2))
    assert first.std() == pytest.approx(3 * 0.5, rel=0.05)
    assert abs(torch.corrcoef(torch.stack([first, second]))[0, 1]) < 0.05
    assert type(secret_generator().bit_generator).__name__ == "ChaCha"


def test_check_states_the_noise_on_gradients_and_warns_of_small_clients(fedfill, small):
    presets = [f"--preset={name}" for name in ("demo", "tuned", "private")]
    status, output, warnings = fedfill("check", *presets, *as_options(small))
    assert (status, "90% on DP-SGD, 5% on calibration" in output) == (0, True)
    assert "Too few patients to learn anything" in warnings


def test_batch_norm_is_converted_or_refused(digits):
    resnet = ["model.name=resnet10t", "model.pretrained=false"]
    assert private_step(digits[:2], 0, *resnet).norm() <= 2 * 0.5 + 1e-3
    with pytest.raises(InputError, match="BatchNorm"):
        require_private_layers(untrained(resolve(["demo", "fedavg"])))


def test_the_budget_lasts_for_the_planned_rounds_and_no_longer(tmp_path):
    settings = resolve(["demo"], None, ["privacy.planned_rounds=3", "privacy.weights_epsilon=2"])
    books = accounting.Books(PrivacyBudget(Store(tmp_path)), settings, samples=100)
    assert accounting.pay_for_a_sum(books, 0.4)
    paid = [accounting.pay_for_a_round(books, 0.5) for _ in range(3)]
    assert [*map(bool, paid), accounting.pay_for_a_sum(books, 0.1)] == [True] * 4
    assert not accounting.pay_for_a_round(books, 0.5)
    assert not accounting.pay_for_a_sum(books, 0.01)
    assert 1.99 < accounting.spent(books)["weights"] <= 2
    assert [accounting.delta_for(1e-5, n) for n in (1, 10**4, 10**4 + 1)] == [1e-5, 1e-5, 1e-6]
    # One Gaussian step at this noise has an exact ε of 1, which no accountant may undercut.
    assert 1 <= accounting.epsilon_of([Steps(3.7306, 1, 1)], 1e-5) < 1.15


def test_an_image_has_one_vote_and_the_counts_get_laplace_noise(digits, tmp_path):
    scorer, chalk = ClipScorer("pocket:clip", CPU), [e for e in digits if e.domain == "chalk"]
    counts, fewer = (
        np.array(private_styles.votes(scorer, COLOURS, own)) for own in (chalk, chalk[1:])
    )
    assert np.abs(counts - fewer).sum() == 1
    assert COLOURS[counts.argmax()] == "a white figure on a black background"
    budget, styles = PrivacyBudget(Store(tmp_path)), list(map(str, range(2000)))
    assert (
        private_styles.private_styles(budget, styles, "", lambda: [500] + [0] * 1999, 0.1)[0] == "0"
    )
    assert np.std(budget.releases()[0].counts[1:]) == pytest.approx(10 * 2**0.5, rel=0.2)
    assert private_styles.private_styles(budget, styles, "", pytest.fail, 0.1)[0] == "0"
    assert private_styles.private_styles(budget, styles[1:], "", pytest.fail, 0.1) == []
    assert 0.0999 < private_styles.epsilon_spent(budget) <= 0.1


def test_a_sites_budget_binds_every_run_and_survives_restarts(digits, tmp_path):
    data = write_folders(tmp_path / "data", [each for each in digits if each.domain == "chalk"])
    limits = {"max_captions_epsilon": 2, "max_weights_epsilon": 3}

    def ask(operation, config, request, run=RUN, **more):
        site = Site("chalk", str(data), open_policy(privacy=limits | more), tmp_path / "home")
        call = Call(
            id=f"{run}-{RUN}", round=1, operation=operation, digest=RUN, shared=False, terms=config
        )
        return site.respond(call, request).fields

    with pytest.raises(RefusalError, match="BatchNorm"):
        ask("join", offer()[0], Message())
    config, weights = offer(
        "privacy.weights_epsilon=50", "privacy.planned_rounds=1", "training.epochs=1"
    )
    held = ask("join", config, Message(), validation_counts=False)["holdings"]
    assert held == {"domains": [], "train": [0, 0, 0], "validation": 0, "test": 0, "digest": ""}
    first, later = (ask("summarise", config, Message(), run) for run in (RUN, "b" * 16))
    assert first == later
    assert set(first["captions"]) <= set(COLOURS)
    assert first["privacy"]["captions"] == pytest.approx(2)
    request = Broadcast(weights=weights).to_message()
    first, later = (ask("train", config, request, run) for run in (RUN, "b" * 16))
    assert first["count"] > 0 == later["count"]
    assert 2.9 < first["privacy"]["weights"] == later["privacy"]["weights"] <= 3
    with_plug_ins = offer("hpfl.enabled=true", "tuning.enabled=true", "tuning.group_norm=true")[0]
    assert ask("plug", with_plug_ins, request)["count"] == 0


def test_a_private_run_reports_each_clients_epsilon_and_a_fork_inherits_it(
    train, fedfill, tmp_path
):
    few = [
        "clients.count=4",
        "clients.per_round=4",
        "clients.partition=iid",
        "privacy.sample_rate=0.5",
    ]
    found = train(tmp_path / "run", *few, "flick.retrieve=false", recipe="flick private")["privacy"]
    assert len(found) == 4
    assert all(3.9 < own[part] <= 4 for own in found.values() for part in ("captions", "weights"))
    assert "ε of weights, sums and counts" in (tmp_path / "run/report.html").read_text()
    assert fedfill("fork", tmp_path / "run", "--round", 1, "--out", tmp_path / "fork")[0] == 0
    assert set(RunFolder(tmp_path / "fork").manifest(2).excluded.values()) == {
        "its privacy budget is spent"
    }


def test_an_operation_that_keeps_to_no_epsilon_stops_a_private_simulation(monkeypatch):
    careless = replace(TRAIN, keeps_epsilon=False)
    monkeypatch.setattr(FedAvg, "operations", lambda _: [careless])
    with pytest.raises(InputError, match="trained weights of fedavg would undo"):
        load(resolve(["demo", "fedavg", "private"]))


def test_what_once_left_unprotected_has_no_epsilon():
    private = {"weights": 1.0, "captions": 1.0}
    rounds = [
        RoundRecord.model_construct(cohort=["a"], excluded={}, privacy={"b": {"captions": None}}),
        RoundRecord.model_construct(
            cohort=["a", "b"], excluded={}, privacy={"a": private, "b": private}
        ),
    ]
    assert guarantees(rounds, {}) == {
        "a": private | {"weights": None},
        "b": private | {"captions": None},
    }
    assert guarantees(rounds[:1], {}) == {}


def test_the_audit_finds_that_captions_give_the_style_away(fedfill, digits_file, tmp_path):
    assert Closeness.of(np.eye(3)[:1], np.eye(3)[0], np.eye(3)[1:]) == Closeness(1, 0, 1)
    options = ["--preset", "demo", "--set", "generator.steps=4", "--sample", 12, "--json"]
    status, output, _ = fedfill(
        "leakage", "--data", digits_file, *options, "--out", tmp_path / "a.html"
    )
    figures = json.loads(output)
    assert (status, (tmp_path / "a.html").read_text().count("<figure>")) == (0, 12)
    assert (tmp_path / "a.html").stat().st_mode & 0o077 == 0
    assert figures["above_chance"]["mean"] > 0.25 > figures["above_chance_without_captions"]["mean"]
