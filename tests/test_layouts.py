"""Trees of folders are read as they were meant, or stop at the setting that decides."""

import json

import numpy as np
import pytest
from PIL import Image

from fedfill import InputError
from fedfill.apps.site.own_data import OwnData
from fedfill.apps.site.policy import Policy, SplitPolicy
from fedfill.apps.site.site import Site
from fedfill.apps.site.split import Split
from fedfill.data.contradictions import CONTRADICTED
from fedfill.data.entry import Entry
from fedfill.data.names import in_table_order
from fedfill.modalities.image.decoding import decode
from fedfill.modalities.image.medium import Images
from fedfill.settings.data import Reading
from fedfill.storage.mailbox.listener import RefusalError
from fedfill.synthesis.generators.drawing import Order
from fedfill.synthesis.generators.gallery import Gallery
from tests.helpers import as_options, call, write_folders
from tests.test_dicom import dicom
from tests.trees import (
    CLASSES,
    ROWS,
    SMALL,
    clean,
    clean_split,
    fill,
    learnt,
    load,
    noise,
    png,
    put,
    settings_of,
)


@pytest.mark.parametrize(
    ("pictures", "masks"),
    [
        ("{label}/images/{n}.png", "{label}/masks/{n}.png"),
        ("{label}/Images/{n}.png", "{label}/lung masks/{n}.png"),
        ("images/{label}/{n}.png", "GroundTruth/{label}/{n}.png"),
        ("{label}/{n}.png", "{label}/masks/{n}.png"),
        ("{label}/{n}.png", "{label}_mask/{n}.png"),
        ("{label}/{label} ({n}).png", "{label}/{label} ({n})_mask_1.png"),
        ("{label}/ISIC_{n}.png", "{label}/ISIC_{n}_Segmentation.png"),
        ("{label}/img_{n}.png", "{label}/mask_{n}.png"),
    ],
)
def test_masks_are_left_out_and_counted(tmp_path, pictures, masks):
    data = load(fill(fill(tmp_path / "odd", pictures), masks, first=100))
    assert (data.classes.names, learnt(data)) == (CLASSES, clean())
    assert data.left_out == {"are masks": 60}


def test_a_class_may_be_called_mask_and_a_pattern_keeps_or_drops_any_file(tmp_path):
    faces = [(n, ("mask", "no_mask")[n % 2]) for n in range(60)]
    assert learnt(load(fill(tmp_path / "faces", "{label}/{n}_{label}.png", faces))) == clean()
    things = [(n, ("mask", "photo", "cat")[n % 3]) for n in range(60)]
    assert len(load(fill(tmp_path / "things", "{label}/{n}.png", things)).classes) == 3
    root = fill(fill(tmp_path / "a", "{label}/{n}.png"), "{label}/{n}_mask.png", first=100)
    assert len(load(root, "data.ignore=['!*_mask.png']").listings[0].entries) == 120
    data = load(fill(root, "{label}/small/{n}.png", first=200), "data.ignore=[small/]")
    assert (learnt(data), data.left_out) == (clean(), {"match data.ignore": 60, "are masks": 60})


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/{side}/{n}.png",
        "{side}/{label}/{n}.png",
        "seg_{side}/{label}/images/{n}.png",
        "archive/all/{side}ing set/{label}/{n}.png",
    ],
)
def test_folders_of_splits_are_the_splits(tmp_path, pattern):
    root = fill(tmp_path / "odd", pattern)
    assert learnt(load(root)) == learnt(load(root, f"data.test={root}")) == clean_split()


def test_a_train_is_also_a_class(tmp_path):
    vehicles = [(n, ("bus", "train")[n % 2]) for n in range(60)]
    assert load(fill(tmp_path, "{label}/{n}.png", vehicles)).classes.names == ("bus", "train")


def test_what_is_marked_as_held_out_is_never_trained_on(tmp_path):
    root = fill(tmp_path / "a", "{side}/{label}/{n}.png")
    fill(root, "val/{label}/{n}.png", ROWS[:8], first=100)
    other = fill(tmp_path / "b", "{label}/{n}.png", first=200)
    for data in (load(root), load(root, f"data.test={other}")):
        clients = data.clients.values()
        assert {entry.side for own in clients for entry in own.train.entries} == {"train"}
        assert sum(own.validation.marked("validation").sum() for own in clients) == 8
    assert data.left_out == {"are marked test": 10}
    with pytest.raises(InputError, match="marked as held out"):
        load(fill(tmp_path / "c", "test/{label}/{n}.png"))


@pytest.mark.parametrize(
    ("pattern", "layout"),
    [
        ("{label}/{few}00X/{n}.png", "class/any"),
        ("{label}/batch_{few}/{n}.png", "class"),
        ("{label}/2024-01-0{few}/{n}.png", "class"),
        ("{label}/ward{few}x/{n}.png", "class"),
        ("{label}/{label}-kind{few}/{n}.png", "class"),
        ("{label}/a{few}/b{n}/{n}.png", "class"),
        ("a{few}/b{few}/{label}/{n}.png", "any/any/class"),
    ],
)
def test_two_readings_stop_until_the_layout_is_given(tmp_path, pattern, layout):
    root = fill(tmp_path / "odd", pattern)
    with pytest.raises(InputError, match=r"data\.layout"):
        load(root)
    assert learnt(load(root, f"data.layout={layout}")) == clean()


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("patient{few}/{n}.png", "look like patients"),
        ("fold{few}/{n}.png", "look like batches"),
        ("site_{few}/{n}.png", "look like sites"),
        ("images/{n}.png", "Give a list"),
        ("{side}/{n}.png", "none of classes"),
        ("{n}.png", "no class folders"),
    ],
)
def test_folders_that_are_no_classes_are_refused(tmp_path, pattern, message):
    with pytest.raises(InputError, match=message):
        load(fill(tmp_path, pattern))


@pytest.mark.parametrize(
    "extra", ["masks/{n}.png", "benign_mask/{n}.png", "unlabeled/{n}.png", "rare/{n}.svs"]
)
def test_a_folder_beside_the_classes_is_neither_a_class_nor_lost(tmp_path, extra):
    root = fill(tmp_path / "odd", "{label}/{n}.png")
    for n in range(5):
        put(root / extra.format(n=n), png(100 + n) if extra.endswith("png") else "a slide")
    put(root / "docs/readme.txt", "notes")
    with pytest.raises(InputError, match=r"data\.ignore"):
        load(root)
    assert learnt(load(root, f"data.ignore=[{extra.partition('/')[0]}/]")) == clean()


def test_a_class_that_skipping_would_empty_is_refused(tmp_path):
    put(fill(tmp_path, "{label}/{n}.png") / "rare/0.png", "half")
    with pytest.raises(InputError, match="No image of rare"):
        load(tmp_path, "data.skip_unreadable=true")


def test_patients_below_the_classes_stay_on_one_side(tmp_path):
    for n, label in ROWS:
        put(tmp_path / f"{label}/Doe{n // 4}/series{n % 3}/{n}.png", png(n))
    data = load(tmp_path, "data.layout=class/patient")
    trained = {group for own in data.clients.values() for group in own.train.groups()}
    assert len(data.test) == 4 * len(set(data.test.groups()) - trained) > 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("data.layout=site/any/class", "more levels"),
        ("data.layout=label", "must name the folders"),
        ("data.ignore=['*.tmp']", "matches no file"),
        ("data.columns.dx=label", "which no table has"),
    ],
)
def test_a_rule_that_would_do_nothing_is_refused(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        load(fill(tmp_path, "{label}/{n}.png"), given)


def test_a_picture_under_two_labels_is_named_and_used_nowhere(tmp_path, caplog):
    root = fill(tmp_path / "odd", "{label}/{n}.png")
    for label in CLASSES:
        fill(root, label + "/twice{n}.png", ROWS[:9], first=100)
    data = load(root)
    assert (learnt(data), data.left_out) == (clean(), {CONTRADICTED: 18})
    assert "benign/twice8.png" in caplog.text
    own = OwnData(str(root), False, tmp_path / "cache")
    assert len(own.decoded(CLASSES, Images(8))) == 60

    test = fill(tmp_path / "test", "{label}/{n}.png", ROWS[:6], first=200)
    put(test / "malignant/other.png", png(0))
    data = load(fill(tmp_path / "plain", "{label}/{n}.png"), f"data.test={test}")
    assert (len(data.test), data.left_out) == (6, {CONTRADICTED: 2})


def test_every_class_that_can_be_is_tested_and_trained_on(tmp_path):
    root = fill(tmp_path, "{label}/{n}.png")
    for number in range(20):
        fill(root, f"pair{number}x/{{n}}.png", ROWS[:2], first=100 + 2 * number)
        put(root / f"single{number}x/0.png", png(200 + number))
    data = load(root, "data.validation_fraction=0")
    trained = {entry.label for own in data.clients.values() for entry in own.train.entries}
    assert trained == set(data.classes.names)
    assert {entry.label for entry in data.test.entries} == {n for n in trained if "single" not in n}


def scans(root, ids):
    entries = [
        Entry("", dicom(noise(100 * place + n), PatientID=name.format(n // 2)), label, site)
        for place, (site, name) in enumerate(ids.items())
        for n, label in ROWS
    ]
    return write_folders(root, entries, domains=len(ids) > 1, suffix=".dcm")


@pytest.mark.parametrize("placeholder", ["ANONYMOUS", "Anonymized", "000000", "XXXX", "N/A"])
def test_a_placeholder_is_no_patient(tmp_path, placeholder):
    assert learnt(load(scans(tmp_path / "one", {"": placeholder}))) == clean()
    root = scans(tmp_path / "two", {"north": placeholder, "south": "S{}"})
    data = load(root, "clients.partition=natural")
    assert sorted(set(data.test.domains)) == list(data.clients) == ["north", "south"]


def test_one_id_for_a_whole_site_is_refused_until_it_is_ignored(tmp_path):
    root = scans(tmp_path / "two", {"north": "Zq7", "south": "S{}"})
    with pytest.raises(InputError, match=r"of north .* one PatientID.*data\.columns") as refusal:
        load(root)
    assert "Zq7" not in str(refusal.value)
    assert set(load(root, "data.columns.PatientID=ignore").test.domains) == {"north", "south"}

    def at_a_site(**reading):
        own = OwnData(str(root / "north"), False, tmp_path / "cache", Reading(**reading))
        return Split.of(own.decoded(CLASSES, Images(8)), own.folders(), SplitPolicy())

    with pytest.raises(RefusalError, match="one PatientID"):
        at_a_site()
    assert 0 < len(at_a_site(columns={"PatientID": "ignore"}).test) < 30


def test_a_site_of_two_patients_stays_a_client(tmp_path):
    entries = [
        Entry("", png(100 * site + n), label, f"site{site}", f"{site}-{n // 4}")
        for site in range(40)
        for n, label in ROWS[:8]
    ]
    rows = [
        f"{put(tmp_path / f'{n}.png', e.content)},{e.label},{e.domain},{e.group}"
        for n, e in enumerate(entries)
    ]
    table = put(tmp_path / "list.csv", "\n".join(["path,label,site,patient", *rows]))
    assert len(load(table, "clients.partition=natural", "data.test_fraction=0.5").clients) == 40


def test_a_site_reads_its_folders_as_a_simulation_does(tmp_path):
    root = fill(tmp_path / "a", "{label}/{side}/images/{n}.png")
    fill(root, "{label}/{side}/masks/{n}.png", first=100)
    put(root / "benign/train/images/copy.png", png(0))
    own = OwnData(str(root), False, tmp_path / "cache")
    split = Split.of(own.decoded(CLASSES, Images(8)), own.folders(), SplitPolicy())
    assert split.test.digests.tolist() == load(root).test.digests.tolist()
    assert len(split.data.train) + len(split.data.validation) == 50

    odd = fill(tmp_path / "b", "{label}/batch{few}/{n}.png")
    with pytest.raises(InputError, match=r"data\.layout"):
        Site("a", str(odd), Policy(device="cpu"), tmp_path / "home")
    Site("a", str(odd), Policy(device="cpu", data={"layout": "class"}), tmp_path / "home")
    assert len(OwnData(str(odd), False, tmp_path / "cache", Reading(layout="class")).entries) == 60


def test_a_sites_parts_carry_their_patients(tmp_path):
    entries = [
        Entry("", dicom(noise(n), PatientID=f"id{n // 4}"), label, f"visit{n // 2}")
        for n, label in ROWS
    ]
    own = OwnData(str(write_folders(tmp_path / "a", entries, True, ".dcm")), False, tmp_path / "b")
    split = Split.of(
        own.decoded(CLASSES, Images(8)), own.folders(), SplitPolicy(validation=0, test=0)
    )
    assert len(set(split.data.train.groups())) == 15


def test_a_gallery_hands_out_no_mask_and_nothing_that_it_holds_out(tmp_path):
    root = fill(fill(tmp_path, "{side}/{label}/{n}.png"), "{side}/{label}/{n}_mask.png", first=100)
    put(root / "train/benign/twice.png", png(11))
    data = load(root)
    gallery = Gallery(str(root), data.classes, settings_of(root))
    orders = [Order(label=c, prompt="", seed=0, serial=n) for c in CLASSES for n in range(60)]
    drawn = {decode(each.content).tobytes() for each in gallery.draw(orders) if each.content}
    assert drawn == {decode(png(n)).tobytes() for n in range(10, 60) if n != 11}


def test_classes_are_shown_by_their_numbers_unless_the_order_was_chosen():
    assert in_table_order(sorted(["2", "10", "1", "b10", "b9"])) == ["1", "2", "10", "b9", "b10"]
    assert in_table_order(["2", "1", "10"]) == ["2", "1", "10"]


def test_check_accounts_for_every_file_and_draws_a_sheet_that_git_does_not_see(
    fedfill, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for n in range(110):
        colour = Image.new("RGB", (8, 8), (255, n, 0) if n % 11 == 10 else (0, n, 255))
        colour.save(put(tmp_path / f"data/{n % 11}/{n}.png", ""))
    for name in ("3/0_mask.png", "3/raw.nef", "3/.DS_Store", "notes.txt", "11/one.png", "3/0.png"):
        put(tmp_path / "data" / name, png(len(name)) if name.endswith("png") else "other")
    options = as_options(
        ["data.train=data", "model.name=small-cnn", *SMALL[1:], "model.image_size=16"]
    )
    status, out, complaint = fedfill("check", "--preset=images", "--preset=fedavg", *options)
    assert status == 0, complaint
    assert "data is read as folders of class: 112 images." in out
    assert [line.partition("they ")[2] for line in out.splitlines() if "Ignored" in line] == [
        "are hidden, or the system's: 1, such as .DS_Store",
        "are .nef files, and no images: 1, such as raw.nef",
        "are .txt files, and no images: 1, such as notes.txt",
        "are masks: 1, such as 0_mask.png",
    ]
    assert "domain 0 1 2 3 4 5 6 7 8 9 10 11 train" in " ".join(out.split())
    assert "no image of 11, so there will be no balanced accuracy" in out

    sheet = np.asarray(Image.open(".fedfill/data.png").convert("RGB")).astype(int)
    red, blue = (
        np.flatnonzero((sign * (sheet[..., 0] - sheet[..., 2]) == 255).any(1)) for sign in (1, -1)
    )
    assert red.min() > blue.max()
    assert (tmp_path / ".fedfill").stat().st_mode & 0o077 == 0
    call("git", "init", "--quiet")
    assert ".fedfill" not in call("git", "status", "--short", "--untracked-files")


def test_evaluate_reads_as_the_run_did_and_scores_only_what_is_marked_test(
    prefect_api, fedfill, tmp_path
):
    root = fill(tmp_path / "a", "{label}/{side}/lot{few}/{n}.png")
    given = [f"data.train={root}", "data.layout=class/split", "model.name=small-cnn", "rounds=1"]
    given += [*SMALL[1:], "model.image_size=16", "history.enabled=false", "subflows=false"]
    run = tmp_path / "run"
    put(root / "rare/train/lot0/0.png", png(100))
    status, _, complaint = fedfill(
        "run", "--preset=images", "--preset=fedavg", *as_options(given), "--out", run
    )
    assert status == 0, complaint
    assert "Nothing of rare was scored" in (run / "report.html").read_text()
    scores = json.loads(fedfill("evaluate", run / "model", root, "--json")[1])
    summary = json.loads((run / "summary.json").read_text())
    assert (scores["count"], scores["auroc"]) == (10, pytest.approx(summary["auroc"]))

    other = fill(tmp_path / "b", "x/y/z{few}/{label}/{n}.png", [(n, "benign") for n in range(7)])
    scores = json.loads(
        fedfill("evaluate", run, other, "--json", "--set=data.layout=any/any/any/class")[1]
    )
    assert (scores["count"], scores["balanced_accuracy"]) == (7, None)
    assert "matches no file" in fedfill("predict", run, other, "--set=data.ignore=[a]")[2]
    fill(other, "x/y/z{few}/benign/{n}_mask.png", ROWS[:7], first=100)
    assert len(json.loads(fedfill("predict", run, other, "--json")[1])) == 7
