"""Models on MLflow's real scoring server, and runs on its real tracking server."""

import base64
import csv
import json
import sys

import httpx
import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fedfill import InputError
from fedfill.apps.mlflow import require_mlflow
from fedfill.modalities.image.decoding import decode
from infra.parts import free_port
from tests.conftest import serving
from tests.helpers import write_folders
from tests.test_site_install import ROOT, project

require_mlflow()

QUICK = ("history.enabled=false", "data.validation_fraction=0.4", "training.label_smoothing=0.5")


@pytest.fixture(scope="module")
def run(train, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "tuned"
    summary = train(out, *QUICK, "rounds=5", "training.epochs=3", recipe="tuned")
    assert summary["calibration"]["temperature"] != 1
    return out


@pytest.fixture
def predicted(run, fedfill, digits, tmp_path):
    images = write_folders(tmp_path / "images", digits[::4])
    return json.loads(fedfill("predict", run, images, "--json", "--unsure=30")[1])


def names(requirements):
    return {canonicalize_name(Requirement(each).name) for each in requirements}


def scoring(folder):
    port = free_port()
    command = ["mlflow", "models", "serve", "-m", folder, "--env-manager=local", f"--port={port}"]
    url = f"http://127.0.0.1:{port}"
    return serving(command, f"{url}/ping"), f"{url}/invocations"


def test_mlflow_serves_the_answers_of_predict(run, predicted, fedfill, tmp_path, monkeypatch):
    out = tmp_path / "served"
    assert fedfill("export-mlflow", run, out)[0] == 0
    assert "exists" in fedfill("export-mlflow", run, out)[2]
    assert not [*out.rglob("*.pkl")]
    pinned = names((out / "requirements.txt").read_text().split())
    at_a_site = names(project(ROOT / "site")["dependencies"])
    assert pinned >= {*at_a_site, "pandas", "mlflow-skinny"}
    assert not pinned & {"fedfill", "prefect", "mlflow"}  # the last would hold pandas back

    def ask(contents, **params):
        files = [{"file": base64.b64encode(each).decode()} for each in contents]
        return httpx.post(url, json={"dataframe_records": files, "params": params}, timeout=60)

    contents = [(tmp_path / each["path"]).read_bytes() for each in predicted]
    absent = ["dvc", "diffusers", "flask", "matplotlib", "nicegui", "prefect", "sklearn"]
    hiding = f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    (tmp_path / "sitecustomize.py").write_text(hiding)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    server, url = scoring(out)
    with server:
        served = ask(contents, unsure=30).json()["predictions"]
        assert all(each["label"] for each in ask(contents).json()["predictions"])
        for refused, why in (
            (ask([contents[0], predicted[0]["path"].encode()]), "file 2 cannot be read"),
            (ask(contents, unsure=1), "needs 99 validation samples"),
        ):
            assert (refused.status_code, why in refused.text) == (400, True)
    assert {each["declined"] for each in served} == {None, "unsure"}
    for ours, theirs in zip(predicted, served, strict=True):
        assert (ours["label"], ours["declined"]) == (theirs["label"], theirs["declined"])
        assert {name: theirs[f"score: {name}"] for name in ours["scores"]} == pytest.approx(
            ours["scores"], abs=1e-5
        )


def test_a_server_without_fedfill_gives_the_same_scores_from_onnx(
    run, predicted, fedfill, tmp_path
):
    import mlflow.onnx
    import onnx
    from mlflow.models import infer_signature

    file = tmp_path / "model.onnx"
    assert fedfill("export-onnx", run, file)[0] == 0
    pixels = {"pixels": np.stack([decode(tmp_path / each["path"]) for each in predicted])}
    more = {"signature": infer_signature(pixels), "pip_requirements": ["onnxruntime"]}
    mlflow.onnx.save_model(onnx.load(file), tmp_path / "served", **more)
    server, url = scoring(tmp_path / "served")
    with server:
        reply = httpx.post(url, json={"inputs": {"pixels": pixels["pixels"].tolist()}})
    expected = np.array([list(each["scores"].values()) for each in predicted])
    assert np.array(reply.json()["predictions"]["scores"]) == pytest.approx(expected, abs=1e-4)


def test_dvcs_files_are_written_while_it_trains(train, tmp_path, monkeypatch):
    from fedfill.engine import rounds

    out, seen, open_round = tmp_path / "run", [], rounds.open_round

    def watching(*given):
        seen.append(json.loads((out / "live/metrics.json").read_text())["round"])
        return open_round(*given)

    monkeypatch.setattr(rounds, "open_round", watching)
    monkeypatch.setattr("fedfill.apps.tracking.REFRESH_SECONDS", 0)
    train(out, *QUICK, recipe="fedavg")
    summary = train(out, *QUICK, "rounds=3", recipe="fedavg")
    with (out / "live/rounds.csv").open() as table:
        curve = [float(row["accuracy"]) for row in csv.DictReader(table)]
    assert (seen, curve) == ([0, 1, 2], summary["accuracy_by_round"])
    latest = json.loads((out / "live/metrics.json").read_text())
    assert latest["final_accuracy"] == summary["accuracy"]


def test_a_tracking_server_that_was_down_catches_up(
    train, digits_file, tmp_path, caplog, monkeypatch
):
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    out, port = tmp_path / "run", free_port()
    changes = (*QUICK, f"tracking.mlflow={(url := f'http://127.0.0.1:{port}')}")
    train(out, *changes, recipe="fedavg")
    assert "MLflow's record is behind" in caplog.text
    command = ["mlflow", "server", f"--port={port}", "--workers=1", "--no-serve-artifacts"]
    command += [f"--backend-store-uri=sqlite:///{tmp_path}/mlflow.db"]
    with serving([*command, f"--default-artifact-root={tmp_path}/artifacts"], f"{url}/health"):
        for rounds in (3, 4):
            summary = train(out, *changes, f"rounds={rounds}", recipe="fedavg")
        client = MlflowClient(url)
        (record,) = client.search_runs([client.get_experiment_by_name("fedfill").experiment_id])
        history = client.get_metric_history(record.info.run_id, "accuracy")
    curve = sorted((each.step, each.value) for each in history)
    assert curve == list(enumerate(summary["accuracy_by_round"], start=1))
    assert record.info.status == "FINISHED"
    assert record.data.metrics["final_accuracy"] == summary["accuracy"]
    assert record.data.params["training.label_smoothing"] == "0.5"
    assert digits_file.name not in str(record)


def test_without_mlflow_a_run_that_wants_it_does_not_begin(train, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(InputError, match=r"pip install '.\[mlflow\]'"):
        train(tmp_path / "run", f"tracking.mlflow=http://127.0.0.1:{free_port()}", recipe="fedavg")
    assert not (tmp_path / "run/rounds").exists()
