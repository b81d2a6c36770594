import json
import subprocess

import pytest

from fedfill.data.parquet import write_parquet
from fedfill.modalities.registry import IMAGE
from fedfill.modalities.run_data import read_splits
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import resolve
from tests.helpers import as_options, write_folders
from tests.scores import right_of_all


def test_the_export_gives_the_reported_accuracy_in_a_new_process(flick_run, tmp_path):
    settings = RunFolder(flick_run).settings()
    _, _, test, _ = read_splits(settings, IMAGE.medium(settings))
    write_parquet(test.entries[::-1], tmp_path / "test.parquet", IMAGE)
    command = ["fedfill", "evaluate", flick_run / "model", tmp_path / "test.parquet", "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    summary = json.loads((flick_run / "summary.json").read_text())
    assert result["count"] == len(test)
    assert result.items() <= summary.items()


def test_predict_agrees_with_evaluate(fedfill, flick_run, tmp_path, digits):
    root = write_folders(tmp_path, digits[::5])
    predictions = json.loads(fedfill("predict", flick_run / "model", root, "--json")[1])
    scored = json.loads(fedfill("evaluate", flick_run, root, "--json")[1])
    right = [each["path"].split("/")[-2] == each["label"] for each in predictions]
    assert right_of_all(scored) == (sum(right), len(digits[::5]))
    assert list(predictions[0]["scores"]) == ["zero", "one", "seven"]
    assert sum(predictions[0]["scores"].values()) == pytest.approx(1)
    assert f"Accuracy {scored['accuracy']:.1%}" in fedfill("evaluate", flick_run, root)[1]


def test_check_shows_the_split_and_a_ceiling_that_the_run_keeps(fedfill, small, flick_run):
    options = as_options([*small, "rounds=3", "prompts.writer=transformers"])
    status, out, _ = fedfill("check", "--preset", "demo", *options)
    summary = json.loads((flick_run / "summary.json").read_text())
    assert status == 0
    assert all(word in out for word in ("client-07", "seven", "At most 18 images", "54 language"))
    assert summary["images_generated"] <= 18
    assert summary["llm_requests"] <= 54


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --preset demo --set round=3 --out x", "Did you mean rounds?"),
        ("run --params none.yaml --out x", "none.yaml does not exist"),
        ("check --preset images", "data/train does not exist"),
        ("evaluate . .", "holds no model.json"),
        ("predict RUN missing.png [red]\x1b.png", "[red]\N{REPLACEMENT CHARACTER}.png"),
        ("report . --baseline RUN", "is not a run folder"),
        ("init new --train nowhere", "nowhere does not exist"),
    ],
)
def test_bad_input_ends_with_status_two(
    fedfill, flick_run, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    status, out, err = fedfill(*(flick_run if a == "RUN" else a for a in arguments.split()))
    assert status == 2
    assert not out or arguments.startswith("check")  # which first names the hosts
    assert message in err
    assert not list(tmp_path.iterdir())


def test_init_for_ones_own_images_overwrites_nothing(fedfill, tmp_path, digits):
    scans = write_folders(tmp_path / "my scans: #1", digits[:30])
    assert fedfill("init", tmp_path, "--train", scans)[0] == 0
    settings = resolve(file=tmp_path / "params.yaml")
    assert (settings.data.train, settings.prompts.writer) == (scans.name, "transformers")
    stages = subprocess.run(["dvc", "stage", "list"], cwd=tmp_path, capture_output=True, check=True)
    assert b"train-best" in stages.stdout
    status, _, err = fedfill("init", tmp_path)
    assert status == 2
    assert "already has params.yaml" in err
    assert resolve(file=tmp_path / "params.yaml") == settings
