"""The DVC pipeline, in a project made by fedfill as installed from its wheel."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from fedfill.settings import dump_yaml, parse_yaml
from fedfill.settings.files import merge
from fedfill_cli.project.files import project_files
from tests import helpers
from tests.helpers import weights_of

ROOT = Path(__file__).parents[1]
SHRUNK = {
    "rounds": 1,
    "flick": {"images_per_class": 1},
    "warm_start": {"images": 10, "steps": 2},
    "prompts": {"writer": "template"},
    "training": {"epochs": 1},
    "subflows": False,
}


@pytest.fixture(scope="module")
def reproduced(prefect_api, tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("pipeline")
    site, project = tmp_path / "site", tmp_path / "project"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site]
    subprocess.run([*install, ROOT], check=True)
    env = os.environ | {
        "PYTHONPATH": str(site),
        **{f"GIT_{who}_NAME": "test" for who in ("AUTHOR", "COMMITTER")},
        **{f"GIT_{who}_EMAIL": "test@example.org" for who in ("AUTHOR", "COMMITTER")},
    }

    call = partial(helpers.call, cwd=project, env=env)

    call("fedfill", "init", project, cwd=tmp_path)
    assert str(site) in call(sys.executable, "-c", "import fedfill; print(fedfill.__file__)")
    params = project / "params.yaml"
    params.write_text(dump_yaml(merge(parse_yaml(params.read_text(), ""), SHRUNK)))
    call("dvc", "repro")
    return project, call


def test_init_repro_metrics_and_plots(reproduced):
    project, call = reproduced
    metrics = json.loads(call("dvc", "metrics", "show", "--json"))[""]["data"]
    runs = ["fedavg", "tuned", "flick", "local", "best"]
    assert list(metrics["results/metrics.json"]["data"]) == runs
    assert "Each domain alone, and together" in (project / "results/report.html").read_text()
    live = metrics["runs/best/live/metrics.json"]["data"]
    assert live["final_accuracy"] == pytest.approx(
        metrics["results/metrics.json"]["data"]["best"]["accuracy"], abs=1e-3
    )
    call("dvc", "plots", "show")
    assert "tuned" in (project / "dvc_plots/index.html").read_text()

    assert len(list(project.glob("notebooks/*.ipynb"))) == 3


def test_looking_reruns_nothing_and_an_experiment_only_what_it_changes(reproduced):
    project, call = reproduced
    call("fedfill", "pool", "audit", "runs/flick")
    assert json.loads(call("dvc", "status", "--json")) == {}
    assert json.loads(call("fedfill", "pool", "versions", "runs/flick", "--json"))[0]["tag"]

    first = weights_of(project / "runs/flick")
    call("git", "add", "-A")
    call("git", "commit", "-m", "Start")
    log = call("dvc", "exp", "run", "-S", "flick.accuracy_threshold=0.5")
    ran = [line.split("'")[1] for line in log.splitlines() if line.startswith("Running stage")]
    assert ran == ["train-flick", "report"]
    assert "accuracy_threshold: 0.5" in (project / "runs/flick/settings.yaml").read_text()
    assert [weights_of(run) for run in (project / "runs/earlier").glob("*-*")] == [first]


def test_a_colleague_pulls_the_model_alone(reproduced, tmp_path):
    project, call = reproduced
    call("dvc", "remote", "add", "--default", "shelf", tmp_path / "shelf")
    call("git", "add", "-A")
    call("git", "commit", "-m", "Share")
    call("dvc", "push", "model")
    call("git", "clone", "--quiet", project, clone := tmp_path / "clone")
    call("dvc", "pull", "model", cwd=clone)
    assert weights_of(clone) == weights_of(project / "runs/best")
    assert (clone / "model/README.md").exists()
    assert not {"runs", "results", "data"} & {path.name for path in clone.iterdir()}
    assert len(helpers.snapshot(tmp_path / "shelf")) == 5  # its four files, and their listing


def test_the_repositorys_pipeline_is_inits_plus_code_dependencies():
    made = project_files(None, None)
    assert (ROOT / "params.yaml").read_text() == made["params.yaml"]
    own, other = parse_yaml((ROOT / "dvc.yaml").read_text(), ""), parse_yaml(made["dvc.yaml"], "")
    assert list(own["stages"]) == list(other["stages"])
    for name, stage in own["stages"].items():
        twin = other["stages"][name]
        assert (stage["cmd"], stage.get("params")) == (twin["cmd"], twin.get("params"))
        assert all((ROOT / dep).exists() for dep in set(stage["deps"]) - set(twin.get("deps", [])))
