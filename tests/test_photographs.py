"""The audit of real photographs, and its page in real Chromium."""

import csv
import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from fedfill.apps.photographs import outliers
from fedfill.apps.photographs.opinion import Opinion
from fedfill.data.labels import members
from fedfill.modalities.image.decoding import decode
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import resolve
from tests.consortium import OVER_SITES
from tests.helpers import SITES, as_options, browsing, page_at, snapshot, write_folders
from tests.test_audit import OTHER
from tests.test_browser import choose

BACKBONE = ("model.name=facebook/dinov2-small", "model.image_size=56")
WRONG = (5, 40, 75, 110)
COPY = "=1+1 <img src=x onerror=window.hacked=1>.jpg"
# What a site's install lacks, even with its browser.
AS_AT_A_SITE = """
from importlib.machinery import PathFinder
find, lacking = PathFinder.find_spec, {"pandas", "matplotlib", "prefect", "dvc", "diffusers"}
PathFinder.find_spec = lambda name, *place: None if name in lacking else find(name, *place)
from fedfill_cli.main import main
main()
"""


@pytest.fixture(scope="module")
def photos(digits, tmp_path_factory):
    entries = [replace(e, label=OTHER[e.label]) if r in WRONG else e for r, e in enumerate(digits)]
    root = write_folders(tmp_path_factory.mktemp("audited") / "photos", entries, domains=True)
    folder = root / digits[0].domain / digits[0].label
    decode(digits[0].content).resize((64, 64)).save(folder / COPY, quality=90)
    Image.new("RGB", (32, 32), "grey").save(folder / "grey.png")
    Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)).save(
        folder / "noise.png"
    )
    return root


def audited(fedfill, *arguments):
    status, output, complaint = fedfill("audit", *arguments, "--json")
    assert status == 0, complaint
    found = json.loads(output)
    return found["summary"], {each["file"].rpartition("/")[2]: each for each in found["images"]}


def clusters(count=60):
    labels = np.arange(count) % 3
    return 6 * np.eye(8)[labels] + np.random.default_rng(0).normal(size=(count, 8)), labels


def test_a_patients_photographs_do_not_vouch_for_their_own_wrong_label():
    features, labels = clusters()
    features[:30:3, 3] += 12  # one patient, who looks like nobody else
    labels[:30:3], patients = 1, np.arange(60)
    assert (Opinion.on(features, labels, patients).doubt[:30:3] < 0).all()
    patients[:30:3] = 0
    opinion = Opinion.on(features, labels, patients)
    assert np.flatnonzero(opinion.doubt > 0).tolist() == list(range(0, 30, 3))
    assert set(opinion.rival[:30:3]) == {0}


def test_slips_between_like_classes_are_flagged():
    truth, random = np.arange(2000) % 20, np.random.default_rng(0)
    features = 9 * np.eye(32)[20 + truth // 2] + 3 * np.eye(32)[truth]
    features += random.normal(size=features.shape)
    slipped = np.arange(2000) < 100
    flagged = Opinion.on(features, truth ^ slipped, np.arange(2000)).doubt > 0
    assert min(flagged[slipped].mean(), slipped[flagged].mean()) > 0.6


def test_what_has_no_fellow_or_no_rival_is_not_judged():
    features, labels = clusters()
    labels[0] = 7
    assert np.isnan(Opinion.on(features, labels, np.arange(60)).doubt).nonzero()[0].tolist() == [0]
    for count in (1, 2, 60):
        assert np.isnan(
            Opinion.on(features[:count], 0 * labels[:count], np.arange(count)).doubt
        ).all()


def test_a_stranger_is_far_out_even_as_a_class_of_its_own():
    features, labels = clusters()
    features[0], labels[0] = 6 * np.eye(8)[5], 3
    distances = outliers.distances(features, members(labels, 4))
    assert (distances.argmax(), outliers.far_out(distances)[0]) == (0, True)
    assert not outliers.far_out(np.zeros(60)).any()


def test_a_runs_photographs_are_audited_from_its_cache(
    photos, digits, train, fedfill, tmp_path, embedded
):
    before, data = snapshot(photos), (f"data.train={photos}", "data.upper_folders=sites")
    train(
        run := tmp_path / "run",
        *data,
        *BACKBONE,
        "rounds=1",
        "history.enabled=false",
        recipe="frozen",
    )
    embedded.clear()
    summary, images = audited(fedfill, run, "--out", tmp_path / "list.csv")
    assert (summary["images"], summary["unjudged"], embedded) == (len(digits) + 3, 0, [])
    for row in WRONG:
        assert f"{row}.png" in list(images)[: len(digits) // 10]
        assert images[f"{row}.png"]["looks_like"] == digits[row].label
        assert images[f"{row}.png"]["wrong_label"]
    assert summary["wrong_label"] < len(digits) // 10
    assert images[COPY]["duplicate_of"] == images["0.png"]["file"]
    assert [name for name in images if images[name]["blank"]] == ["grey.png"]
    assert (images["noise.png"]["outlier"], summary["outlier"] < 10) == (True, True)
    rows = list(csv.DictReader((tmp_path / "list.csv").open()))
    assert [row["file"] for row in rows] == [each["file"] for each in images.values()]
    assert (tmp_path / "list.csv").stat().st_mode & 0o077 == 0
    assert snapshot(photos) == before

    foreign = "data.train=s3://theirs/photos"
    RunFolder(run).save_settings(resolve(assignments=[foreign], base=RunFolder(run).settings()))
    status, _, complaint = fedfill("audit", run)
    assert (status, f"--set {foreign}" in complaint) == (2, True)


def test_several_labels_are_judged_one_by_one_and_a_broken_file_is_named(
    photos, digits, fedfill, tmp_path
):
    files = {int(file.stem): file for file in photos.rglob("*.png") if file.stem.isdigit()}
    rows = [(files[r], f"{e.label}|{e.domain}" if r else e.label) for r, e in enumerate(digits)]
    (broken := tmp_path / "broken.png").write_bytes(b"")
    with (listed := tmp_path / "list.csv").open("w") as file:
        csv.writer(file).writerows([("file", "label"), *rows, (broken, "one")])
    options = as_options([*BACKBONE, "data.multi_label=true"])
    _, images = audited(fedfill, listed, *options, "--flag", "wrong_label")
    assert set(images["0.png"]["looks_like"].split("|")) == {digits[0].label, digits[0].domain}
    _, output, complaint = fedfill("audit", listed, *options)
    assert ("It looks like" in output, "broken.png" in complaint) == (True, True)


def test_a_site_audits_from_its_own_cache_and_sends_nothing(
    consortium, train, digits, fedfill, tmp_path, monkeypatch, embedded
):
    monkeypatch.chdir(tmp_path)
    for name in SITES[:2]:
        consortium.site(
            name, data := consortium.data(name, digits), split={"validation": 0, "test": 0}
        )
    small = (BACKBONE[0], "model.image_size=28", "rounds=1", "history.enabled=false")
    train(tmp_path / "run", *OVER_SITES, *small, recipe="frozen")
    embedded.clear()
    sent = consortium.log(name)
    summary, _ = audited(fedfill, data, "--site", name, "--home", consortium.home / name)
    assert (summary["images"], consortium.log(name), embedded) == (36, sent, [])
    assert "--site NAME" in fedfill("audit", tmp_path / "run")[2]


def test_bad_input_is_refused_before_any_work(photos, fedfill, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels.csv").write_text("file,label\n")
    for arguments, why in (
        ((), "no params.yaml"),
        (("--site", "a"), "where its images are"),
        ((photos, "--home", "a"), "--site"),
        ((photos, "--flag", "outliers"), "Did you mean outlier?"),
        ((photos, "--out", "labels.csv"), "will not replace"),
        ((photos, "--set", "data.ignore=nothing"), "matches no file"),
        ((photos, "--set", "rounds=3"), "does not read rounds"),
        ((photos, "--set", "data.train=others"), "not as both"),
    ):
        status, _, complaint = fedfill("audit", *arguments)
        assert (status, why in complaint) == (2, True), complaint
    monkeypatch.setitem(sys.modules, "nicegui", None)
    assert "site[browser]" in fedfill("browse", photos)[2]


def test_the_browser_shows_the_findings_and_saves_a_selection(photos, digits):
    command = (sys.executable, "-c", AS_AT_A_SITE, "browse")
    with browsing(photos, *as_options(BACKBONE), command=command) as at, page_at(at) as page:
        expect(page.locator(".count")).to_have_text("147 images")
        expect(page.locator(".tile").first).to_contain_text("It looks like")
        choose(page, "Site", digits[0].domain)
        page.locator(".flag", has_text="near_duplicate").click()
        page.locator(".tile", has_text=COPY).click()
        expect(page.locator(".detail img")).to_have_count(2)
        expect(page.locator(".detail")).to_contain_text("64 by 64 pixels")
        page.goto(f"{at}&text=noise")
        expect(page.locator(".count")).to_have_text("1 image")
        page.get_by_role("button", name="Select all").click()
        with page.expect_download() as saving:
            page.get_by_role("button", name="Save as a list").click()
        (row,) = csv.DictReader(saving.value.path().open())
        assert (row["file"].endswith("/noise.png"), row["outlier"]) == (True, "True")
        page.goto(f"{at}&tab=Map&label=one")
        expect(page.locator(".map svg")).to_contain_text("one")
        assert page.evaluate("window.hacked") is None
