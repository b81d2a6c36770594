"""No patient or picture is on both sides of a split."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedfill import Pool
from fedfill.data.parquet import write_parquet
from fedfill.modalities.image.decoding import decode
from fedfill.modalities.registry import IMAGE
from tests.helpers import as_options, snapshot, write_folders
from tests.test_dicom import dicom

PLAIN = ("--preset", "demo", "--preset", "fedavg")
IID = ("clients.partition=iid", "clients.within_domains=false", "clients.count=3")
SHARED = "Left out of training, as they share a patient or group with the test data"


@pytest.fixture
def command(fedfill, small):
    def command(name, *settings, options=()):
        given = as_options([*small, *IID, "rounds=1", "history.enabled=false", *settings])
        return fedfill(*name.split(), *PLAIN, *given, *options)

    return command


def of_patients(entries, name="MRN{}_Doe", patients=36):
    return [replace(e, group=name.format(n % patients)) for n, e in enumerate(entries)]


def as_list(home, entries):
    home.mkdir()
    for number, entry in enumerate(entries):
        (home / f"{number}.png").write_bytes(entry.content)
    rows = (f"{number}.png,{e.label},{e.group}\n" for number, e in enumerate(entries))
    (home / "list.csv").write_text("path,label,patient\n" + "".join(rows))
    return home / "list.csv"


def as_parquet(home, entries):
    write_parquet(entries, file := home.with_suffix(".parquet"), IMAGE)
    return file


def as_folders(home, entries):
    return write_folders(home, [replace(e, domain=e.group) for e in entries], domains=True)


def as_scans(home, entries, domains=False):
    def scan(entry):
        return dicom(np.asarray(decode(entry.content).convert("L")), PatientID=entry.group)

    return write_folders(home, [replace(e, content=scan(e)) for e in entries], domains, ".dcm")


def dealt(folder):
    """What `site-data` wrote: all that clients hold, and the test data."""
    held = pd.concat(map(pd.read_parquet, folder.glob("sites/*/*.parquet")))
    return held, pd.read_parquet(folder / "test.parquet")


def pictures(table):
    return {cell["bytes"] for cell in table["image"]}


@pytest.mark.parametrize(
    ("write_train", "write_test"),
    [
        (as_list, as_list),
        (as_parquet, as_parquet),
        (as_folders, as_folders),
        (as_scans, as_scans),
        (as_list, as_scans),
        (as_parquet, as_folders),
    ],
)
def test_test_patients_are_not_learnt_from_however_their_ids_are_typed(
    command, digits, tmp_path, write_train, write_test
):
    train = write_train(tmp_path / "train", of_patients(digits[:108]))
    test = write_test(tmp_path / "test", of_patients(digits[108:], "mrn {}_DOE", 10))
    settings = [f"data.train={train}", f"data.test={test}"]
    settings += ["data.upper_folders=patients"] * (write_test is as_folders)
    status, out, _ = command("check", *settings)
    assert (status, f"{SHARED}: 30." in out) == (0, True)
    command("site-data", *settings, options=[tmp_path / "split"])
    assert [len(table) for table in dealt(tmp_path / "split")] == [108 - 30, 36]


def test_the_report_counts_them_and_no_other_image_moves(prefect_api, command, digits, tmp_path):
    everyone = of_patients(digits[:108])
    tests = {"apart": of_patients(digits[108:], "x{}"), "shared": of_patients(digits[108:118])}
    for name, test in tests.items():
        settings = [f"data.train={as_parquet(tmp_path / 'train', everyone)}"]
        settings += [f"data.test={as_parquet(tmp_path / name, test)}"]
        command("site-data", *settings, options=[tmp_path / name])
    gone = {entry.group for entry in tests["shared"]}
    for client in ("client-00", "client-01", "client-02"):
        whole, left = (pd.read_parquet(tmp_path / name / "sites" / client) for name in tests)
        assert pictures(left) == pictures(whole[~whole["group"].isin(gone)]) != pictures(whole)

    assert command("run", *settings, options=["--out", tmp_path / "run"])[0] == 0
    assert f"{SHARED}: 30." in (tmp_path / "run/report.html").read_text()
    clients = json.loads((tmp_path / "run/run.json").read_text())["clients"].values()
    assert sum(sum(each["train"]) + each["validation"] for each in clients) == 108 - 30


def test_a_test_set_that_is_the_training_set_is_refused(command, digits_file):
    status, _, complaint = command("check", f"data.test={digits_file}")
    assert (status, "as 144 are copies of test images" in complaint) == (2, True)


def test_a_picture_under_two_patients_is_on_one_side(command, digits, tmp_path):
    twice = of_patients(digits) + of_patients(digits, "other{}", 29)
    settings = [f"data.train={as_parquet(tmp_path / 'a', twice)}", "data.validation_fraction=0.3"]
    out = command("check", *settings)[1]
    assert "copies of test images" in out
    assert "copies of validation images" in out
    command("site-data", *settings, options=[tmp_path / "split"])
    held, test = dealt(tmp_path / "split")
    assert not pictures(held) & pictures(test)
    # What is left of it has nothing more to part.
    kept = {
        (cell["bytes"], group) for cell, group in zip(held["image"], held["group"], strict=True)
    }
    rest = [entry for entry in twice if (entry.content, entry.group) in kept]
    again = [f"data.train={as_parquet(tmp_path / 'b', rest)}", settings[1]]
    status, out, _ = command("check", *again, f"data.test={tmp_path / 'split/test.parquet'}")
    assert (status, "Left out" in out) == (0, False)


def test_test_questions_are_not_learnt_from(fedfill, tmp_path):
    for name, numbers in (("a", range(60)), ("b", range(50, 70))):
        rows = (json.dumps({"input": f"What is {n} + 1?", "target": n + 1}) for n in numbers)
        (tmp_path / f"{name}.jsonl").write_text("\n".join(rows))
    sources = as_options([f"data.train={tmp_path}/a.jsonl", f"data.test={tmp_path}/b.jsonl"])
    assert fedfill("site-data", tmp_path / "split", "--preset", "questions", *sources)[0] == 0
    held = [file.read_text() for file in tmp_path.glob("split/sites/*/*.jsonl")]
    targets = [int(json.loads(line)["target"]) for line in "".join(held).splitlines()]
    assert sorted(targets) == list(range(1, 51))


def test_a_gallery_hands_out_nothing_that_is_scored(train, command, digits_file, tmp_path):
    settings = [f"generator.gallery={digits_file}", "warm_start.images=144", "rounds=1", *IID]
    summary = train(tmp_path / "run", *settings, "history.enabled=false", recipe="gpt-fl")
    command("site-data", options=[tmp_path / "split"])
    _, test = dealt(tmp_path / "split")
    pool = Pool(tmp_path / "run")
    ids = pool.images(everything=True)["id"]
    handed_out = {pool.show(each).picture.tobytes() for each in ids}
    assert not handed_out & {decode(content).tobytes() for content in pictures(test)}
    clients = json.loads((tmp_path / "run/run.json").read_text())["clients"].values()
    scored = len(test) + sum(each["validation"] for each in clients)
    assert (list(summary["left_out"].values()), len(handed_out)) == ([scored], 144 - scored)
    assert pool.redraw(ids.iloc[-1]).same


@pytest.mark.parametrize(
    ("upper", "inner", "why"),
    [
        (lambda n, e: f"Doe{n % 36}", None, "there are 36 of them"),
        (lambda n, e: f"Doe{n % 6}", None, "under 30 files"),
        (lambda n, e: f"Doe-{e.label}", None, "a single class"),
        (lambda n, e: f"MRN{n % 3}", None, "look like ids"),
        (lambda n, e: e.label, lambda n: f"p{n % 12}", "CLASS/PATIENT/"),
        (lambda n, e: e.label, lambda n: f"Doe{n // 2}", "CLASS/PATIENT/"),
    ],
)
def test_folders_that_may_be_patients_stop_the_run(command, digits, tmp_path, upper, inner, why):
    entries = [
        replace(entry, domain=upper(n, entry), label=inner(n) if inner else entry.label)
        for n, entry in enumerate(digits)
    ]
    source = f"data.train={write_folders(tmp_path / 'images', entries, domains=True)}"
    for name, options in (
        ("check", []),
        ("run", ["--out", tmp_path / "run"]),
        ("site-data", [tmp_path / "split"]),
    ):
        status, _, complaint = command(name, source, options=options)
        complaint = " ".join(complaint.split())
        assert (status, why in complaint, "data.upper_folders" in complaint) == (2, True, True)
        assert "Doe" not in complaint
    assert command("check", source, "data.upper_folders=sites")[0] == 0


def test_patients_folders_are_groups_and_are_named_nowhere(
    prefect_api, command, fedfill, digits, tmp_path
):
    root = as_folders(tmp_path / "images", of_patients(digits))
    settings, out = [f"data.train={root}", "data.upper_folders=patients"], tmp_path / "out"
    results = [
        command("check", *settings),
        command("run", *settings, options=["--out", out / "run"]),
        command("site-data", *settings, options=[out / "split"]),
        fedfill("evaluate", out / "run", root, "--json"),
    ]
    assert [status for status, _, _ in results] == [0] * 4
    assert "_Doe" not in str(results)
    assert not any(b"_Doe" in content for content in snapshot(out).values())
    held, test = dealt(out / "split")
    assert set(Counter(test["group"]).values()) == set(Counter(held["group"]).values()) == {4}
    assert "_Doe" not in str({*held["group"], *held["domain"]})


def test_a_dicom_patient_with_two_folders_is_on_one_side(command, digits, tmp_path):
    visits = [replace(e, domain=f"visit{n % 72}") for n, e in enumerate(of_patients(digits))]
    source = f"data.train={as_scans(tmp_path / 'scans', visits, domains=True)}"
    command("site-data", source, "data.upper_folders=patients", options=[tmp_path / "split"])
    held, test = (
        {scan.partition(b"MRN")[2].partition(b"_")[0] for scan in pictures(table)}
        for table in dealt(tmp_path / "split")
    )
    assert (len(held | test), held & test) == (36, set())


def test_a_run_of_folders_as_sites_resumes_only_as_that(
    prefect_api, command, fedfill, digits, tmp_path
):
    source = f"data.train={as_folders(tmp_path / 'images', of_patients(digits))}"
    command("run", source, "data.upper_folders=sites", options=["--out", tmp_path / "run"])
    stored = tmp_path / "run/settings.yaml"
    resume = ["run", "--params", stored, "--out", stored.parent, "--set", "rounds=2"]
    status, _, complaint = fedfill(*resume, "--set", "data.upper_folders=null")
    assert (status, "may be patients" in complaint) == (2, True)
    assert fedfill(*resume, "--set", "data.upper_folders=patients")[0] == 2
    assert fedfill(*resume, "--set", "data.upper_folders=sites")[0] == 0


def test_the_setting_is_refused_where_there_are_no_upper_folders(command, digits, tmp_path):
    for source in (write_folders(tmp_path / "flat", digits), as_list(tmp_path / "a", digits)):
        status, _, complaint = command("check", f"data.train={source}", "data.upper_folders=sites")
        assert (status, "data.upper_folders is set" in complaint) == (2, True)
