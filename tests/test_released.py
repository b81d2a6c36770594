"""Run folders that releases wrote must open whole. Never remake these archives; add new ones.

format-1 is two rounds of the demo at 8 px, with a ban, a purge and an audit.
"""

import json
import tarfile
from pathlib import Path

import dvc.api
import pytest

from fedfill import Pool
from tests.helpers import weights_of


@pytest.fixture
def run(tmp_path):
    with tarfile.open(Path(__file__).with_name("released") / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "run"


def test_its_pool_and_history_open(run):
    pool = Pool(run)
    assert pool.versions()[["tag", "images"]].to_numpy().tolist() == [
        ["round-1", 10],
        ["round-2", 0],
    ]
    assert pool.bans()[["images", "since_round"]].to_numpy().tolist() == [[["2339387def00"], 2]]
    lineage = pool.show("2cb0d9c7acaa")
    assert (lineage.facts["label"], lineage.picture.size) == ("one", (32, 32))
    assert lineage.facts["captions"]
    assert pool.images(1, flag="blank").empty
    assert dvc.api.read(
        "model/model.safetensors", str(run / "history"), "main", mode="rb"
    ) == weights_of(run)


def test_its_model_predicts_and_its_training_goes_on(prefect_api, run, fedfill, tmp_path):
    (tmp_path / "one.png").write_bytes(Pool(run).show("2cb0d9c7acaa").png)
    status, output, _ = fedfill("predict", run / "model", tmp_path / "one.png", "--json")
    assert (status, len(json.loads(output)[0]["scores"])) == (0, 10)
    assert (
        fedfill("run", "--params", run / "settings.yaml", "--set", "rounds=3", "--out", run)[0] == 0
    )
    assert Pool(run).versions()["tag"].tolist() == ["round-1", "round-2", "round-3"]
