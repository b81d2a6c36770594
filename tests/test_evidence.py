"""What a run tells a review board, checked against the exported model and scikit-learn."""

import base64
import re
from functools import reduce
from operator import add

import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support, roc_auc_score

from fedfill import InputError, Pool
from fedfill.apps.site.policy import Policy
from fedfill.apps.site.site import Site
from fedfill.data.dataset import Dataset
from fedfill.engine.loading import load
from fedfill.engine.models import load_model
from fedfill.methods.frozen import client as frozen
from fedfill.methods.frozen.discriminant import Discriminant
from fedfill.methods.frozen.records import Gain, Solution
from fedfill.runs.mistakes import Mistakes
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import resolve
from fedfill.training.evidence import Evidence
from infra.keys import EXCHANGE
from tests.consortium import OVER_SITES
from tests.helpers import SITES, git, snapshot, write_folders

CPU = torch.device("cpu")
DINOV2 = ("model.name=facebook/dinov2-small", "model.image_size=28")
SOLVED = (*DINOV2, "model.trains=nothing", "training.control=0", "tuning.group_norm=false")
LEAVING_OUT = (*OVER_SITES, *SOLVED, "history.enabled=false", "frozen.leave_out=true")


def words(page):
    return " ".join(re.sub(r"<[^>]*>", " ", page.read_text()).split())


def assert_true_of(findings, model, parts: list[Dataset]):
    """Returns the true classes and the model's answers."""
    scores = torch.cat([model.logits(each.pixels) for each in parts]).double().softmax(1).numpy()
    labels, said = np.concatenate([each.labels for each in parts]), scores.argmax(1)
    assert (findings.right, findings.count) == ((said == labels).sum(), len(labels))
    for place, name in enumerate(model.blueprint.classes):
        own, has = findings.by_class[name], labels == place
        precision, (specificity, sensitivity), *_ = precision_recall_fscore_support(
            has, said == place, labels=[False, True], zero_division=np.nan
        )
        found = (own.sensitivity, own.specificity, own.precision)
        expected = sensitivity, specificity, precision[1]
        np.testing.assert_allclose([e.value if e else np.nan for e in found], expected)
        if has.any():
            ties = max(0.01, 1 / has.sum() / (~has).sum())  # of scores that share a bin
            assert own.auroc == pytest.approx(roc_auc_score(has, scores[:, place]), abs=ties)
    bands = (scores.max(1) * 10).astype(int).clip(max=9)
    gaps = np.bincount(bands, (said == labels) - scores.max(1))
    error = abs(gaps).sum() / len(labels)
    assert findings.calibration_error.value == pytest.approx(error, abs=0.01)
    return labels, said


def right_without(name, trained, on, model, solution):
    """By a head from the others' own sums, where the run has subtracted."""
    sums = reduce(add, (frozen.sums_of(model, trained[each]) for each in trained if each != name))
    head = Discriminant.of(sums).head(solution.shrinkage)
    answers = torch.nn.functional.linear(model.features(on.pixels), **head).argmax(1)
    return (answers.numpy() == on.labels).sum()


@pytest.fixture(scope="module")
def simulated(train, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "best"
    given = ("clients.partition=natural", "sharing.names=false", "data.test_fraction=0.5")
    train(out, *SOLVED, *given, recipe="best-real")
    return out


def test_the_evidence_is_that_of_the_exported_model(simulated):
    folder, model = RunFolder(simulated), load_model(simulated, CPU)
    evidence, test = Evidence(**folder.summary()["evidence"]), load(folder.settings()).data.test
    labels, said = assert_true_of(evidence.pooled, model, [test])
    for name in SITES:
        assert_true_of(evidence.by_domain[name], model, [test[test.domains == name]])
    order = [model.blueprint.classes.index(name) for name in evidence.pooled.by_class]
    matrix = confusion_matrix(labels, said, labels=order)
    assert evidence.confusion == [(a, b, matrix[a, b]) for a, b in np.argwhere(matrix)]
    card = words(simulated / "model/README.md")
    for name, row in zip(evidence.pooled.by_class, matrix, strict=True):
        assert f"| {name} | {' | '.join(map(str, row))} |" in card
    assert [name for name in SITES if re.search(rf"\b{name}\b", card)] == []


def test_the_report_leads_with_the_worst_class_and_site(simulated):
    evidence = Evidence(**RunFolder(simulated).summary()["evidence"])
    page = words(simulated / "inspection/private-report.html")
    lead = page[: page.index("Where it goes wrong")]
    found = re.search(r"worst class is (\w+): (\d+) of its (\d+) test images", lead)
    least = min(each.sensitivity.value for each in evidence.pooled.by_class.values())
    own = evidence.pooled.by_class[found[1]]
    assert (int(found[2]), int(found[3])) == (own.true_positives, own.positives)
    assert own.sensitivity.value == least
    worst = evidence.by_domain[re.search(r"worst site is (\w+):", lead)[1]]
    assert worst.accuracy.value == min(each.accuracy.value for each in evidence.by_domain.values())


def test_the_report_scores_each_client_of_a_skewed_partition(flick_run):
    told, page = RunFolder(flick_run).summary()["by_client"], words(flick_run / "report.html")
    scored = {name: (right, seen) for name, (right, seen) in told.items() if seen}
    assert len(scored) > 1
    assert [n for n, own in scored.items() if "{} {} of {}".format(n, *own) not in page] == []
    worst = re.search(r"worst client is ([\w-]+): (\d+) of its (\d+)", page)
    assert int(worst[2]) / int(worst[3]) == min(right / seen for right, seen in scored.values())


def test_only_the_owner_sees_the_real_images_that_it_gets_most_wrong(simulated, copy_of, tmp_path):
    run, model = copy_of(simulated), load_model(simulated, CPU)
    test, mistakes = load(RunFolder(run).settings()).data.test, Mistakes.read(RunFolder(run))
    scores = model.logits(test.pixels).softmax(1).numpy()
    of_truth = scores[np.arange(len(test)), test.labels][scores.argmax(1) != test.labels]
    assert [each.score for each in mistakes.worst] == pytest.approx(sorted(of_truth)[:24], abs=1e-4)

    git("init", "--bare", "published.git", cwd=tmp_path)
    remotes = {"remote": str(tmp_path / "files"), "git": str(tmp_path / "published.git")}
    Pool(run).push(**remotes, names=True, captions=True)
    picture = mistakes.worst[0].picture
    forms = picture, base64.b64encode(picture), base64.urlsafe_b64encode(picture)
    holders = [p for p, content in snapshot(tmp_path).items() if any(f in content for f in forms)]
    assert sorted(str(each.relative_to(run)) for each in holders) == [
        "inspection/mistakes.json",
        "inspection/private-report.html",
    ]
    shared = words(run / "report.html")
    assert ("What each" in shared, any(name in shared for name in SITES)) == (True, False)


def test_a_simulation_leaves_each_client_out_in_turn(simulated):
    folder = RunFolder(simulated)
    solution, run = Solution(**folder.summary()["solution"]), load(folder.settings())
    trained, test = {name: own.train for name, own in run.data.clients.items()}, run.data.test
    for name, own in trained.items():
        unseen = right_without(name, trained, own, run.classifier, solution)
        assert solution.by_client[name].unseen == unseen
        without = right_without(name, trained, test, run.classifier, solution)
        together = folder.summary()["evidence"]["pooled"]["right"]
        assert solution.partners[name].overall == Gain.in_accuracy(len(test), together, without)
    share = sum(own.unseen for own in solution.by_client.values()) / sum(map(len, trained.values()))
    assert solution.unseen.without == share
    for page in ("report.html", "model/README.md"):
        assert f"never saw, the solved head gets {share:.1%}" in words(simulated / page)


@pytest.mark.parametrize(
    ("together", "without", "sign"), [(100, 95, 1), (100, 96, 0), (70, 60, 0), (60, 80, -1)]
)
def test_a_gain_is_clear_only_beyond_what_chance_could_give(together, without, sign):
    assert Gain.in_accuracy(100, together, without).clear_sign == sign


@pytest.mark.parametrize("given", ["tuned", "frozen private"])
def test_leaving_out_is_refused_where_it_cannot_be_done(given):
    with pytest.raises(InputError, match=r"frozen\.leave_out"):
        resolve(["demo", *given.split()], assignments=["frozen.leave_out=true"])


@pytest.fixture
def sites(consortium, digits):
    """Starts sites with the default policy, but for their small data. It gives their splits."""
    running = {}

    def start(names, **secure):
        for name in names:
            if name in running:
                running[name][1].ended.set()
            own = [each for each in digits if each.domain == name]
            data = write_folders(consortium.home / "data" / name, own)
            shares = {"validation": 0.3, "test": 0.3}
            policy = Policy(device="cpu", least_count=3, split=shares, secure=secure)
            site = Site(name, str(data), policy, consortium.home / name)
            listener = site.listener(consortium.store(f"site-{name}", EXCHANGE))
            running[name] = site, consortium.start(listener)
        return lambda: {name: site._split[2] for name, (site, _) in running.items()}

    return start


def test_real_sites_give_evidence_in_secure_sums_and_expose_nothing_unless_all_agree(
    sites, train, tmp_path
):
    def run(out):
        given = ("secure.enabled=auto", "clients.per_round=4")
        return train(tmp_path / out, *LEAVING_OUT, *given, recipe="best-real")

    sites(SITES[:3], repeats=True)
    splits = sites(SITES[3:])
    summary, model = run("first"), load_model(tmp_path / "first", CPU)
    evidence, solution = Evidence(**summary["evidence"]), Solution(**summary["solution"])
    assert (summary["secure"], summary["scored_on"]) == (True, "test")
    assert_true_of(evidence.pooled, model, [each.test for each in splits().values()])
    trained = {name: each.data.train for name, each in splits().items()}
    for name, own in splits().items():
        assert_true_of(evidence.by_domain[name], model, [own.test])
        unseen = right_without(name, trained, trained[name], model, solution)
        assert solution.by_client[name].unseen == unseen
        assert (tmp_path / name / "sent.log").read_text().count("reveal_shares") == 2
    assert solution.partners == {}
    assert "would expose the sums of sign." in words(tmp_path / "first/report.html")
    assert not (tmp_path / "first/inspection/mistakes.json").exists()

    sites(SITES[3:], repeats=True)
    solution = Solution(**run("second")["solution"])
    for name in SITES:
        for place, own in splits().items():
            without = right_without(name, trained, part := own.data.validation, model, solution)
            assert solution.partners[name].by_domain[place].without == without / len(part)
    assert "What each client adds" in words(tmp_path / "second/report.html")


@pytest.mark.parametrize("repeats", [False, True])
def test_without_secure_sums_a_site_must_agree_too(consortium, digits, train, tmp_path, repeats):
    """The others would see the head that lacks its sums."""
    consortium.site("chalk", consortium.data("chalk", digits))
    consortium.site("scan", consortium.data("scan", digits), secure={"repeats": repeats})
    summary = train(tmp_path / "run", *LEAVING_OUT, "clients.per_round=2", recipe="frozen")
    assert list(summary["solution"]["partners"]) == (["chalk", "scan"] if repeats else [])
    assert ("expose the sums of scan." in words(tmp_path / "run/report.html")) != repeats
