"""Run folders that releases wrote must open whole. Never remake these archives; add new ones.

format-1 is from the first release. It has a few digits, and three runs on them at 8 px: `flick`,
of two rounds with a ban, a purge and an audit; `hpfl`, over SCAFFOLD; and `scheduled`, with one
promoted stint.
"""

import json
import tarfile
from pathlib import Path

import dvc.api
import pyarrow.parquet as pq
import pytest

from fedfill import Pool
from tests.helpers import as_options, snapshot, weights_of

IMAGE, ERASED = "ada8750cdb8d", "48c139fc33d3"
RUNS = ("flick", "hpfl", "scheduled")


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("released") / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", RUNS)
def test_each_is_sound_and_reports_and_scores(fedfill, name):
    run = Path(name)
    before = snapshot(run)
    assert fedfill("verify", run)[0] == 0
    assert fedfill("report", run)[0] == 0
    status, output, _ = fedfill("evaluate", run, "digits.parquet", "--json")
    assert (status, json.loads(output)["count"]) == (0, 144)
    assert before.items() <= snapshot(run).items()


def test_its_pool_and_history_open():
    pool = Pool("flick")
    assert pool.versions()[["tag", "images"]].to_numpy().tolist() == [
        ["round-1", 5],
        ["round-2", 9],
    ]
    assert pool.bans()[["images", "since_round"]].to_numpy().tolist() == [[[ERASED], 2]]
    assert ERASED not in set(pool.images(everything=True)["id"])
    lineage = pool.show(IMAGE)
    assert (lineage.facts["label"], lineage.picture.size) == ("one", (32, 32))
    assert lineage.facts["captions"]
    assert pool.images(1, flag="blank").empty
    history = str(Path("flick/history").resolve())
    model = dvc.api.read("model/model.safetensors", history, "main", mode="rb")
    assert model == weights_of(Path("flick"))


@pytest.mark.parametrize(("name", "rounds"), [("flick", 3), ("hpfl", 2)])
def test_training_goes_on_from_its_own_settings(prefect_api, fedfill, name, rounds):
    options = ("--params", f"{name}/settings.yaml", "--set", f"rounds={rounds}", "--out", name)
    status, _, complaint = fedfill("run", *options, "--set", "training.epochs=2")
    assert (status, "training.epochs was 1" in complaint) == (2, True)
    status, _, complaint = fedfill("run", *options)
    assert status == 0, complaint
    assert Pool(name).versions()["tag"].tolist() == [f"round-{n + 1}" for n in range(rounds)]
    assert fedfill("verify", name)[0] == 0


def test_it_goes_on_when_its_data_has_changed(prefect_api, fedfill):
    pq.write_table(pq.read_table("digits.parquet").slice(5), "digits.parquet")
    before = weights_of(Path("flick"))
    status, said, complaint = fedfill("run", "--params", "flick/settings.yaml", "--out", "flick")
    assert status == 0, complaint
    assert "Either may have seen some." in " ".join(said.split())  # that release kept no list
    assert Path("flick/models/round-0002/model.safetensors").read_bytes() == before
    assert fedfill("verify", "flick")[0] == 0


def test_it_may_be_given_the_settings_that_came_after_it(prefect_api, fedfill):
    later = ("captions.no_numbers=true", "prompts.base_url=http://127.0.0.1/v1")
    status, _, complaint = fedfill(
        "run", "--params", "flick/settings.yaml", *as_options(later), "--out", "flick"
    )
    assert (status, "takes them: captions.no_numbers" in complaint) == (0, True), complaint


def test_its_schedule_goes_on_from_the_standing_model(prefect_api, fedfill):
    from fedfill.runs.run_folder import RunFolder
    from fedfill.settings import resolve
    from flows.forms import Choices
    from flows.scheduled import SERVED, Served, train_flow

    SERVED.set(Served(resolve(file=Path("scheduled/settings.yaml")), RunFolder.at("scheduled")))
    train_flow(Choices(rounds=1, sites_per_round=3, quorum=1, metric="accuracy", floor=0))
    assert json.loads(Path("scheduled/stints/0002/plan.json").read_text())["parent"] == 1
    assert Path("scheduled/stints/0002/verdict.json").exists()
    assert fedfill("verify", "scheduled")[0] == 0


@pytest.mark.parametrize(
    "file",
    [
        "flick/model/model.safetensors",
        "flick/rounds/0002/checkpoint.safetensors",
        "flick/rounds/0001/manifest.json",
        "flick/run.json",
        "flick/settings.yaml",
        "scheduled/promoted/model.safetensors",
    ],
)
def test_damage_to_files_without_seals_is_found_by_the_history(fedfill, file):
    (name, _, key), intact = file.partition("/"), Path(file).read_bytes()
    place = intact.rindex(b"3")
    Path(file).write_bytes(intact[:place] + b"4" + intact[place + 1 :])
    uses = ("evaluate", name, "digits.parquet"), ("fork", name, "--round", 1, "--out", "fork")
    for command in (uses["model" not in key], ("pool", "push", name, "--remote", "remote")):
        status, _, complaint = fedfill(*command)
        assert (status, key in complaint) == (2, True)
    assert fedfill("verify", name, "--repair")[0] == 0
    assert Path(file).read_bytes() == intact
