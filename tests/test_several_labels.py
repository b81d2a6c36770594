"""Whole runs in which an image may have several labels, or none."""

import csv
import json
import shutil
from functools import reduce
from operator import add

import numpy as np
import onnxruntime
import pytest
import torch
from sklearn import linear_model, metrics

from fedfill.data.parquet import write_parquet
from fedfill.engine.models import load_model
from fedfill.methods.best import training_on
from fedfill.methods.frozen.by_label.ridge import Ridge
from fedfill.methods.frozen.by_label.sums import Histograms, LabelSums
from fedfill.methods.frozen.discriminant import SHRINKAGES
from fedfill.methods.frozen.records import Solution
from fedfill.modalities.registry import IMAGE
from fedfill.runs import gate
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import resolve
from fedfill.training.objectives import THRESHOLDS, AnyOfLabels
from fedfill.training.tally import Tally
from tests.consortium import MEETING
from tests.helpers import SITES
from tests.trees import put

CPU = torch.device("cpu")
LABELS = ("chalk", "odd", "seven")
NAMED = ("data.classes=null", "data.classes={chalk: null, odd: null, seven: null}")
SEVERAL = ("data.multi_label=true", "generator.model=null", *NAMED)
BY_SITE = ("clients.partition=natural", "history.enabled=false")
DINOV2 = ("model.name=facebook/dinov2-small", "model.image_size=42")


def labels_of(entry):
    holds = entry.domain == "chalk", entry.label != "zero", entry.label == "seven"
    return np.compress(holds, LABELS).tolist()


def table(entries, path):
    write_parquet([each.with_labels(labels_of(each)) for each in entries], path, IMAGE)
    return path


@pytest.fixture(scope="module")
def labelled(digits, tmp_path_factory):
    return table(digits, tmp_path_factory.mktemp("data") / "labelled.parquet")


@pytest.fixture(scope="module")
def run(train, labelled, tmp_path_factory):
    def run(recipe, *more):
        out = tmp_path_factory.mktemp("runs") / "run"
        train(out, *SEVERAL, *BY_SITE, f"data.train={labelled}", *more, recipe=recipe)
        return out

    return run


@pytest.fixture(scope="module")
def solved(run):
    return run("frozen", *DINOV2)


def rare_labels(count, random):
    """With the true probabilities, which are about 3%, 20% and 50%."""
    features = random.normal(size=(count, 12))
    chances = 1 / (1 + np.exp(-2 * features[:, :3] - [-5, -2.2, 0]))
    labels = (random.random(chances.shape) < chances).astype(np.int64)
    return torch.from_numpy(features + 3), torch.from_numpy(labels), chances


def test_held_out_scores_are_those_of_a_ridge_without_the_group():
    features, labels, _ = rare_labels(90, np.random.default_rng(0))
    groups = torch.cat([torch.arange(60) // 3, 20 + torch.arange(30)])
    ridge = Ridge.of(
        LabelSums.of(features[:40], labels[:40], 3) + LabelSums.of(features[40:], labels[40:], 3)
    )
    scores, penalty = (
        ridge.held_out_scores(features, labels, groups)[3],
        90 * SHRINKAGES[3] * ridge.sphere,
    )
    spreads = linear_model.Ridge(penalty).fit(features, labels).predict(features).std(0)
    for out in (groups == 0, groups == 25):
        refit = linear_model.Ridge(penalty).fit(features[~out], labels[~out])
        expected = (refit.predict(features[out]) - labels[~out].numpy().mean(0)) / spreads
        np.testing.assert_allclose(scores[out], expected, atol=1e-3)


def test_a_solved_head_gives_true_chances_and_finds_rare_labels():
    features, labels, _ = rare_labels(4000, random := np.random.default_rng(0))
    ridge = Ridge.of(LabelSums.of(features, labels, 3))
    scores = ridge.held_out_scores(features, labels, torch.arange(4000))
    _, head, thresholds = ridge.solve(Histograms.of(scores, labels))
    features, labels, chances = rare_labels(4000, random)
    outputs, objective = (
        torch.nn.functional.linear(features.float(), **head),
        AnyOfLabels(thresholds),
    )
    assert np.abs(objective.probabilities(outputs).numpy() - chances).mean(0).max() < 0.03
    tally = objective.count(outputs, labels.numpy())
    assert min(right / seen for right, seen in zip(tally.right, tally.seen, strict=True)) > 0.7
    assert min(right / seen for right, seen in tally.absences) > 0.7


def test_smoothing_does_not_lift_a_rare_label_over_its_threshold():
    targets, outputs = torch.eye(100)[:, :1], torch.zeros(1, requires_grad=True)
    AnyOfLabels(torch.tensor([0.01]).logit()).loss(outputs.expand(100, 1), targets, 0.1).backward()
    assert outputs.grad >= 0


def test_one_round_gives_a_model_with_evidence_for_each_label(solved):
    summary = RunFolder(solved).summary()
    assert summary["auroc"] > 0.9
    assert summary["balanced_accuracy"] > 0.8
    pooled = summary["evidence"]["pooled"]
    assert (tuple(pooled["by_class"]), pooled["count"]) == (LABELS, summary["count"])
    assert summary["evidence"]["confusion"] == []
    assert "only if all of its labels are right" in (solved / "report.html").read_text()


def test_a_site_that_alone_has_a_label_is_missed_where_it_is_left_out(solved):
    solution = Solution(**(summary := RunFolder(solved).summary())["solution"])
    gains = {name: own.overall for name, own in solution.partners.items()}
    assert (max(gains, key=lambda name: gains[name].points), len(gains)) == ("chalk", 4)
    assert gains["chalk"].together == pytest.approx(summary["balanced_accuracy"])
    assert gains["chalk"].without <= 5 / 6  # the label is never named
    assert "never saw, the solved head does worst at" in (solved / "report.html").read_text()


def test_sums_that_were_checked_still_add_up():
    features, labels, _ = rare_labels(400, np.random.default_rng(0))
    parts = [
        LabelSums.of(*pair, 3) for pair in zip(features.chunk(4), labels.chunk(4), strict=True)
    ]
    assert [each.fault(3, 12) for each in parts] == [None] * 4
    total = reduce(add, parts)
    assert total.fault(3, 12) is None
    rest = LabelSums.of(features[100:], labels[100:], 3)
    torch.testing.assert_close((total - parts[0]).means, rest.means, atol=1e-4, rtol=0)


@pytest.fixture
def images(digits, tmp_path):
    """A list of some of them, as files."""
    lines = [f"{n}.png,{'|'.join(labels_of(e)) or 'No Finding'}" for n, e in enumerate(digits)]
    for n, entry in enumerate(digits):
        put(tmp_path / f"images/{n}.png", entry.content)
    return put(tmp_path / "images/list.csv", "\n".join(["path,labels", *lines[::3]]))


def test_predict_names_the_labels_that_evaluate_and_onnx_score(solved, images, fedfill, tmp_path):
    model = shutil.copytree(solved / "model", tmp_path / "model")  # away from its run's settings
    found = json.loads(fedfill("predict", model, images, "--json")[1])
    truth = [[name in line for name in LABELS] for line in images.read_text().splitlines()[1:]]
    said = [[name in each["labels"] for name in LABELS] for each in found]
    scores = np.array([[*each["scores"].values()] for each in found])
    assert {sum(row) for row in said} >= {0, 1, 2}
    scored = json.loads(fedfill("evaluate", model, images, "--json")[1])
    assert scored["accuracy"] == pytest.approx(metrics.accuracy_score(truth, said))
    assert scored["auroc"] == pytest.approx(metrics.roc_auc_score(truth, scores))
    assert scored["recall"] == pytest.approx(metrics.recall_score(truth, said, average="macro"))
    rows = list(csv.DictReader(fedfill("predict", model, images, "--csv")[1].splitlines()))
    assert [row["label"] for row in rows] == ["|".join(e["labels"]) or "no label" for e in found]
    assert fedfill("export-onnx", model, tmp_path / "m.onnx")[0] == 0
    about = onnxruntime.InferenceSession(tmp_path / "m.onnx").get_modelmeta().custom_metadata_map
    assert (scores > json.loads(about["thresholds"])).tolist() == said


def test_a_label_without_a_column_is_not_scored_as_absent(solved, images, fedfill):
    put(images, "path,odd,seven\n0.png,0,0\n1.png,1,1\n")
    status, _, complaint = fedfill("evaluate", solved, images)
    assert status
    assert "but none for chalk" in " ".join(complaint.split())


@pytest.mark.parametrize("change", ["clients.partition=dirichlet", "secure.enabled=true"])
def test_neither_the_partition_nor_secure_sums_change_the_head(solved, run, change):
    runs = solved, run("frozen", *DINOV2, change, "frozen.leave_out=true")
    one, other = (load_model(each, CPU).weights() for each in runs)
    torch.testing.assert_close(one, other, atol=0.02, rtol=0.02)
    if change.startswith("secure"):
        subtracted, repeated = (RunFolder(each).summary()["solution"]["partners"] for each in runs)
        assert subtracted == repeated


@pytest.mark.parametrize("secure", ["false", "true"])
def test_tuned_learns_and_stops_by_the_balanced_accuracy(run, secure):
    more = "rounds=6", "training.epochs=3", "stopping.patience=6", f"secure.enabled={secure}"
    folder = RunFolder(out := run("tuned", "clients.per_round=4", *more))
    assert (summary := folder.summary())["auroc"] > 0.8
    merits = [Tally.total(each.by_label.values()).balanced_accuracy for each in folder.manifests()]
    assert summary["model_round"] == 1 + np.argmax(merits)
    shares = load_model(out, CPU).weights()[THRESHOLDS].sigmoid()
    assert shares.tolist() == pytest.approx([1 / 4, 2 / 3, 1 / 3], abs=0.07)


@pytest.mark.parametrize("secure", ["false", "true"])
def test_the_default_recipe_trains_on_and_solves_anew(run, monkeypatch, secure):
    monkeypatch.setattr(training_on, "why_not", lambda run: None)
    more = "model.trains=blocks", "model.blocks=1", "tuning.group_norm=false"
    out = run("best", *DINOV2, *more, "training.learning_rate=0.003", f"secure.enabled={secure}")
    folder = RunFolder(out)
    assert "solve anew" in folder.manifest(2).seconds_by_step
    assert folder.manifest(2).merit(SITES) > 0.75
    assert folder.summary()["training_on"] in (out / "report.html").read_text()


def over_sites(consortium, digits, policy, names=SITES):
    for name in names:
        file = table([e for e in digits if e.domain == name], consortium.home / f"{name}.parquet")
        consortium.site(name, file, data={"multi_label": True}, **policy)
    return *SEVERAL, *MEETING, "history.enabled=false", "clients.per_round=4"


def test_real_sites_with_their_default_rules_give_a_head_and_evidence(
    consortium, digits, train, tmp_path
):
    strict = {"least_count": 10, "split": {"test": 0.3}, "sums": {"send": False}}
    strict["secure"] = {"required": True, "least_partners": 2, "repeats": False, "own_score": False}
    settings = over_sites(consortium, digits, strict)
    summary = train(tmp_path / "run", *settings, *DINOV2, "secure.enabled=true", recipe="frozen")
    assert (summary["secure"], summary["scored_on"], summary["solution"]["withheld"]) == (
        True,
        "test",
        0,
    )
    assert summary["auroc"] > 0.85
    assert summary["evidence"]["pooled"]["count"] == summary["count"]


def test_a_site_by_itself_hides_a_label_that_too_few_have_or_lack(
    consortium, digits, train, tmp_path
):
    settings = over_sites(consortium, digits, {"least_count": 14})  # of about 25, a third seven
    summary = train(tmp_path / "run", *settings, *DINOV2, recipe="frozen")
    held, counts = RunFolder(tmp_path / "run").holdings(), summary["solution"]["by_class"]
    assert (counts["chalk"], counts["seven"]) == (held["chalk"].count, 0)
    assert counts["odd"] == sum(own.count for own in held.values() if own.train[1] >= 14) > 0
    assert "labels are wrong in the sums" in (tmp_path / "run/report.html").read_text()


def test_real_sites_train_the_default_recipe(consortium, digits, train, tmp_path):
    summary = train(tmp_path / "run", *over_sites(consortium, digits, {}), recipe="best")
    assert summary["rounds_skipped"] == []
    assert tuple(summary["evidence"]["by_domain"]) == SITES


def test_the_gate_tells_a_guess_from_a_model_that_is_seldom_wholly_right():
    random = np.random.default_rng(0)
    labels = (random.random((2000, 30)) < 0.03).astype(np.int64)
    rule = resolve(["images", "frozen"], assignments=SEVERAL[:1]).promotion

    def objection(**answers):
        tallies = {name: {"a": Tally.of(own, labels, 30)} for name, own in answers.items()}
        return gate.objection(tallies, rule, list(map(str, range(30))), 1, ["a"])

    good, silent = labels ^ (random.random(labels.shape) < 0.25), 0 * labels
    assert objection(candidate=good) is None
    assert "never naming a label gives 50.0%" in objection(candidate=silent)
    assert "Its balanced accuracy is 50.0%" in objection(candidate=silent, standing=good)
