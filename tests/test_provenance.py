"""What a model was trained on, what says so, and what travels with it."""

import csv
import io
import json
import shutil
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import ModelCard
from PIL import Image
from scipy.stats import binomtest

from fedfill import Model
from fedfill.base.licences import licence_of
from fedfill.data.entry import bytes_of
from fedfill.runs.models import read_calibration
from fedfill.runs.run_folder import RunFolder
from tests.conftest import few_digits
from tests.consortium import OVER_SITES
from tests.helpers import HOSTILE, SITES, snapshot, write_folders

QUICK = ("rounds=1", "clients.partition=iid", "clients.per_round=8")


@pytest.fixture(scope="module")
def study(train, digits, tmp_path_factory):
    """A run on a table, the same digits as files, and the part that the run gave each to."""
    home, parts = tmp_path_factory.mktemp("study"), {}

    def note(run):
        dealt = [("test", run.data.test)]
        dealt += [pair for own in run.data.clients.values() for pair in vars(own).items()]
        for part, samples in dealt:
            parts.update({bytes_of(entry.content): part for entry in samples.entries})

    train(home / "run", *QUICK, "training.epochs=4", recipe="tuned", tamper=note)
    files = write_folders(home / "files", digits)
    by_path = {str(path): parts[content] for path, content in snapshot(files).items()}
    return SimpleNamespace(run=home / "run", files=files, parts=by_path)


@pytest.fixture
def ask(fedfill):
    def ask(*arguments):
        status, output, complaint = fedfill(*arguments, "--json")
        assert status == 0, complaint
        return json.loads(output)

    return ask


def verdicts(model, files):
    return {p.path: p.label == Path(p.path).parent.name for p in Model(model).predict(files)}


def card_of(model):
    return ModelCard((model / "README.md").read_text())


def test_files_are_found_by_their_content_under_any_name(study, ask, fedfill, tmp_path):
    assert {*study.parts.values()} == {"train", "validation", "test"}
    listed = ask("files", study.files, "--model", study.run)
    assert {each["path"]: each["part"] for each in listed} == study.parts
    assert all(bool(each["client"]) == (each["part"] != "test") for each in listed)

    trained = next(path for path, part in study.parts.items() if part == "train")
    stranger = next(e for e in few_digits(sign=("#00ffff", "#ff00ff")) if e.domain == "sign")
    (folder := tmp_path / "one").mkdir()
    shutil.copy(trained, folder / "renamed.png")
    (folder / "new.png").write_bytes(stranger.content)
    (folder / "cut.png").write_bytes(stranger.content[:50])
    rows = csv.DictReader(io.StringIO(fedfill("files", tmp_path, "--model", study.run, "--csv")[1]))
    assert {Path(row["path"]).stem: row["part"] for row in rows} == {
        "renamed": "train",
        "new": "unlisted",
        "cut": "unreadable",
    }


def test_training_images_are_scored_apart(study, ask, fedfill):
    right, result = verdicts(study.run, study.files), ask("evaluate", study.run, study.files)
    for scores, wanted in ((result, {"validation", "test"}), (result["trained_on"], {"train"})):
        own = [right[path] for path, part in study.parts.items() if part in wanted]
        assert (scores["count"], scores["accuracy"]) == (len(own), sum(own) / len(own))
    assert result["validated_on"] == Counter(study.parts.values())["validation"]
    assert "doubt" not in result
    said = fedfill("evaluate", study.run, study.files)[1]
    assert f"{result['accuracy']:.1%} on {result['count']} images that it was not trained" in said


def test_other_images_of_a_trained_patient_are_no_test_either(study, ask, fedfill, tmp_path):
    trained, first, second = (
        [path for path, part in study.parts.items() if part == wanted][place]
        for wanted, place in (("train", 0), ("test", 0), ("test", 1))
    )

    def visits(*rows):
        lines = [f"{path},{Path(path).parent.name},{patient}" for path, patient in rows]
        (file := tmp_path / "visits.csv").write_text("\n".join(["file,label,patient", *lines]))
        return file

    result = ask("evaluate", study.run, visits((trained, "a"), (first, "a"), (second, "b")))
    assert [each["count"] for each in (result, result["trained_on"], result["same_patients"])] == [
        1
    ] * 3
    only_known = visits((trained, "a"), (first, "a"))
    assert ask("evaluate", study.run, only_known)["scored_on"] == "training"
    assert "this is no test" in fedfill("evaluate", study.run, only_known)[1]


def test_a_copy_has_no_list_and_no_sites_counts(study, ask, fedfill, flick_run, tmp_path):
    copy = tmp_path / "model"
    assert fedfill("copy-model", study.run, "--out", copy)[0] == 0
    files = {path.name: content for path, content in snapshot(copy).items()}
    assert files.keys() == {"README.md", "model.json", "model.safetensors", "origin.json"}
    names = [*SITES, *RunFolder(study.run).holdings(), str(study.run.parent)]
    assert [n for n in names for content in files.values() if n.encode() in content] == []

    alone = ask("evaluate", copy, study.files)
    assert (alone["count"], "not at hand" in alone["doubt"]) == (len(study.parts), True)
    assert "not at hand" in fedfill("files", study.files, "--model", copy)[2]
    told = ask("evaluate", copy, study.files, "--run", study.run)
    assert told == ask("evaluate", study.run, study.files)
    assert "has no list of" in fedfill("evaluate", copy, study.files, "--run", flick_run)[2]
    assert "is in use" in fedfill("copy-model", flick_run, "--out", copy)[2]
    assert files == {path.name: content for path, content in snapshot(copy).items()}


def test_no_list_is_in_a_shared_copy_or_the_history(study, fedfill, copy_of, tmp_path):
    (kept,) = (content for content in snapshot(study.run / "usage").values())
    assert fedfill("report", copy_of(study.run), "--out", tmp_path / "results")[0] == 0
    assert (tmp_path / "results/shared/run/model/README.md").exists()
    for place in (tmp_path / "results", study.run / "history"):
        assert kept not in snapshot(place).values()


def test_two_models_are_paired_on_what_neither_has_learnt(study, train, ask, fedfill, tmp_path):
    other = tmp_path / "other"
    train(other, *QUICK, "data.test_fraction=0.1", "training.learning_rate=1e-6", recipe="fedavg")
    learnt = {each.path for each in Model(other).files(study.files) if each.part == "train"}
    new = [path for path, part in study.parts.items() if part != "train" and path not in learnt]
    assert 0 < len(new) < sum(part != "train" for part in study.parts.values())
    ours, theirs = verdicts(study.run, study.files), verdicts(other, study.files)
    cells = Counter((ours[path], theirs[path]) for path in new)
    wins, losses = cells[True, False], cells[False, True]
    paired = ask("evaluate", study.run, study.files, "--against", other)["against"]
    assert [paired[key] for key in ("both", "only_first", "only_second", "neither")] == [
        cells[True, True],
        wins,
        losses,
        cells[False, False],
    ]
    assert paired["p_value"] == pytest.approx(binomtest(wins, wins + losses).pvalue)
    said = fedfill("evaluate", study.run, study.files, "--against", study.run)[1]
    assert "not clearly better or worse" in said


def test_a_fork_on_other_data_still_counts_what_its_parent_learnt(
    study, ask, fedfill, digits, tmp_path
):
    fewer, fork = write_folders(tmp_path / "fewer", digits[::2]), tmp_path / "fork"
    options = ("--set", f"data.train={fewer}", "--set", "rounds=2", "--out", fork)
    status, _, complaint = fedfill("fork", study.run, "--round", 1, *options)
    assert status == 0, complaint
    parent, child = Model(study.run).origin, Model(fork).origin
    assert (child.ancestors, child.data != parent.data) == ({parent.run: 1}, True)
    listed = {each["path"]: each["part"] for each in ask("files", study.files, "--model", fork)}
    assert {listed[path] for path, part in study.parts.items() if part == "train"} == {"train"}
    assert parent.run in card_of(fork / "model").text


def test_each_site_lists_its_own_files(consortium, train, ask, fedfill, digits, tmp_path):
    data = {name: consortium.data(name, digits) for name in SITES[:2]}
    for name, folder in data.items():
        consortium.site(name, folder, split={"test": 0.3})
    run = tmp_path / "run"
    train(run, *OVER_SITES, "data.train=null", "rounds=1", "clients.per_round=2", recipe="fedavg")
    folder = RunFolder(run)
    for name, held in folder.holdings().items():
        listed = ask("files", data[name], "--site", name)
        parts = Counter(each["part"] for each in listed)
        assert parts == {"train": held.count, "validation": held.validation, "test": held.test}
        assert {(each["run"], each["client"]) for each in listed} == {(folder.record().id, name)}
        assert ask("evaluate", run, data[name])["trained_on"]["count"] == held.count
    assert {each["part"] for each in ask("files", data["chalk"], "--site", "notepad")} == {
        "unlisted"
    }
    assert not (run / "usage").exists()
    assert "Did you mean chalk?" in fedfill("files", data["chalk"], "--site", "chalc")[2]
    card = card_of(run / "model").text
    total = sum(each.count for each in folder.holdings().values())
    assert f"| Real sites | 2 |\n| Real images | {total} |" in card
    assert [name for name in data if name in card] == []


def test_the_card_has_the_runs_own_figures(flick_run):
    folder, origin = RunFolder(flick_run), Model(flick_run).origin
    summary, card = folder.summary(), card_of(flick_run / "model")
    assert (origin.run, origin.release) == (folder.record().id, version("fedfill"))
    assert origin.data == folder.record().inputs["data"]
    assert timedelta(0) <= datetime.now(UTC) - origin.made < timedelta(hours=3)
    metrics = {each.metric_type: each.metric_value for each in card.data.eval_results}
    assert metrics["accuracy"] == round(summary["accuracy"], 4)
    real, drawn = (
        sum(each.count for each in folder.holdings().values()),
        summary["images_generated"],
    )
    for words in (
        f"| Synthetic images | {drawn}, or {drawn / (drawn + real):.1%} of all |",
        "| Generator | pocket:diffusion | mit |",
        "| Calibration error |",
        f"Its scores are {read_calibration(folder / 'model').in_words()}",
        "It has no ε",
        origin.data,
        *(
            f"| {name} | {own['count']} | {own['recall']:.1%} ("
            for name, own in summary["by_class"].items()
        ),
    ):
        assert words in card.text


def test_a_private_models_card_has_its_epsilon_and_nothing_exact_of_the_data(train, tmp_path):
    private = ("privacy.weights_epsilon=4", "privacy.sample_rate=1")
    summary = train(tmp_path, *QUICK, *private, recipe="fedavg")
    spent, card = (
        max(own["weights"] for own in summary["privacy"].values()),
        card_of(tmp_path / "model"),
    )
    assert f"more than ε = {spent:.3g} at δ" in card.text
    assert "| Real images | withheld under an ε |" in card.text
    assert Model(tmp_path).origin.data is None


def test_a_card_keeps_a_classs_name_as_text_and_leaves_out_useless_images(train, digits, tmp_path):
    name = HOSTILE.partition("\x1b")[0] + " | [a](b)"
    own = write_folders(
        tmp_path / "own", [replace(e, label=name) if e.label == "one" else e for e in digits]
    )
    labels = sorted(path.name for path in own.iterdir())
    # Every class gets the same mix of digits, so these show none.
    mixed = [replace(e, label=labels[n % 3]) for n, e in enumerate(turned(digits))]
    gallery = write_folders(tmp_path / "secret-gallery", mixed)
    chosen = [f"data.train={own}", f"generator.gallery={gallery}"]
    chosen += ["data.classes=null", "data.classes={}"]
    summary = train(tmp_path / "run", *QUICK, *chosen, recipe="best")
    assert not summary["warm_start"]["used"]
    text = card_of(tmp_path / "run/model").text
    assert f"| Synthetic images | 0. The {summary['images_generated']} that were tried" in text
    assert [mark for mark in ("<img", "[a]", "secret-gallery", str(tmp_path)) if mark in text] == []


def turned(digits):
    for entry in digits:
        Image.open(io.BytesIO(entry.content)).rotate(90).save(content := io.BytesIO(), "PNG")
        yield replace(entry, content=content.getvalue())


def test_repeating_the_command_changes_no_file_of_the_model(study, train, copy_of):
    before = snapshot((run := copy_of(study.run)) / "model")
    train(run, *QUICK, "training.epochs=4", recipe="tuned")
    assert snapshot(run / "model") == before
    train(run, *QUICK, "training.epochs=4", "rounds=2", recipe="tuned")
    assert Model(run).origin.rounds == 2


def test_other_weights_do_not_inherit_an_origin(study, flick_run, tmp_path):
    model = shutil.copytree(study.run / "model", tmp_path / "model")
    for name in ("model.json", "model.safetensors"):
        shutil.copy(flick_run / "model" / name, model)
    assert Model(model).origin is None


@pytest.mark.parametrize(
    ("front", "licence"),
    [
        ("---\nlicense: apache-2.0\n---\n", "apache-2.0"),
        ("\ufeff---\r\nlicense: [mit, cc-by-4.0]\r\n---\r\n", "mit, cc-by-4.0"),
        ("---\nlicense: other\nlicense_name: ours-1.0\n---\n", "ours-1.0"),
        ("---\nlicense: '<a href=x>'\n---\n", None),
        ("---\nlicense: [\n---\n", None),
        ("It is under the MIT licence.", None),
    ],
)
def test_a_licence_is_the_one_that_a_card_states(tmp_path, front, licence):
    (tmp_path / "README.md").write_bytes(front.encode())
    assert licence_of(str(tmp_path)) == licence
