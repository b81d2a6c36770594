"""A method from another package: the manual's example, installed and run as a user would."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from benchmarks.fingerprints import options_of, two_sites
from tests.helpers import call

EXAMPLE = Path(__file__).parents[1] / "examples/fedfill-balanced"
FEDFILL = [sys.executable, "-m", "fedfill_cli"]
SMOOTHING = 1000  # far more than any client has of a class


@pytest.fixture(scope="module", autouse=True)
def _installed(tmp_path_factory):
    """For the processes that a test starts. This one has already read which methods there are."""
    home = tmp_path_factory.mktemp("extension")
    source = shutil.copytree(EXAMPLE, home / "source")  # a build leaves files behind
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    call(sys.executable, "-m", "pip", "install", *offline, "--target", home / "packages", source)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(home / "packages"), prepend=os.pathsep)
        yield


@pytest.fixture(scope="module")
def options(prefect_api, digits_file):
    return options_of(f"image balanced rounds=2 balance.smoothing={SMOOTHING}", digits_file)


@pytest.fixture(scope="module")
def simulated(options, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "balanced"
    call(*FEDFILL, "run", *options, "--set=balance.strength=50", "--out", out)
    return out


def read(run, name):
    return json.loads((run / name).read_text())


def summed(run):
    return read(run, "rounds/0002/manifest.json")["details"]["by_class"]


def refusal(*arguments):
    done = subprocess.run([*FEDFILL, *arguments], capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    return " ".join(done.stderr.split())


def test_it_exports_fedavg_less_the_log_prior(
    simulated, prefect_api, digits_file, fedfill, tmp_path
):
    held = [client["train"] for client in read(simulated, "run.json")["clients"].values()]
    counts = torch.tensor(held).add(SMOOTHING).sum(0)
    assert summed(simulated) == counts.tolist()
    assert read(simulated, "summary.json")["method"] == "balanced"
    assert "balanced" in (simulated / "report.html").read_text()

    plain = tmp_path / "plain"
    assert not fedfill("run", *options_of("image fedavg rounds=2", digits_file), "--out", plain)[0]
    ours, theirs = (load_file(run / "model/model.safetensors") for run in (simulated, plain))
    (bias,) = [name for name in ours if not ours[name].equal(theirs[name])]
    torch.testing.assert_close(ours[bias], theirs[bias] - 50 * (counts / counts.sum()).log())


def test_its_setting_may_not_change_in_a_run(simulated, options):
    said = refusal("run", *options, "--set=balance.strength=2", "--out", simulated)
    assert "balance.strength was 50.0, and is now 2.0" in said


def test_it_refuses_what_it_cannot_do(options):
    assert "which no ε covers" in refusal("check", *options, "--preset=private")


def test_only_its_own_stage_watches_its_settings():
    script = "from fedfill.settings.watching import watched as w; print(w('balanced'), w('best'))"
    own, other = call(sys.executable, "-c", script).split("] [")
    assert "'balance'" in own
    assert "balance" not in other


@pytest.mark.usefixtures("fedfill")  # it puts back the logging that the command changes
def test_sites_get_its_setting_and_log_what_it_reveals(options, digits_file, tmp_path):
    home, out = tmp_path / "consortium", tmp_path / "run"
    with two_sites("image", digits_file, home) as over_sites:
        call(*FEDFILL, "run", *options, *over_sites, "--out", out)
    held = [site["train"] for site in read(out, "rounds/0001/manifest.json")["holdings"].values()]
    assert summed(out) == torch.tensor(held).add(SMOOTHING).sum(0).tolist()
    logs = [log.read_text() for log in home.glob("site-*/sent.log")]
    assert [log.count("reveals: counts of samples by class") for log in logs] == [2, 2]
