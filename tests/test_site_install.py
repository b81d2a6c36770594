"""The install for sites, made by pip in an empty environment, and put through real runs."""

import json
import os
import re
import subprocess
import tomllib
import venv
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fedfill.runs.run_folder import RunFolder
from infra.keys import EXCHANGE
from tests.conftest import eventually
from tests.consortium import OVER_SITES
from tests.helpers import SITES

ROOT = Path(__file__).parents[1]
LOCK = ROOT / "requirements.lock"
GIGABYTES = re.compile(r"torch|triton|nvidia-.*")
UNNEEDED = {"prefect", "dvc", "diffusers", "nicegui", "fastapi", "starlette", "uvicorn", "flask"}
POLICY = """
device: cpu
least_count: 1
split: {validation: 0.3, test: 0}
captions: {send: true}
secure: {repeats: true}
"""


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def needs(project):
    extras = project["optional-dependencies"].values()
    return {*project["dependencies"], *(each for extra in extras for each in extra)}


def test_ranges_admit_the_locked_versions_and_a_sites_are_the_same():
    whole, site = project(ROOT), project(ROOT / "site")
    assert (site["version"], needs(site) - needs(whole)) == (f"{whole['version']}+site", set())
    pins = re.findall(r"^(\S+)==(\S+)$", LOCK.read_text(), re.MULTILINE)
    locked = {canonicalize_name(name): version for name, version in pins}
    for each in map(Requirement, needs(whole)):
        if each.name != "fedfill":
            assert ">=" in str(each.specifier)
            assert locked[canonicalize_name(each.name)] in each.specifier


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    """Its command. PyTorch's files are linked in beforehand, and pip fetches all the rest."""
    venv.create(home := tmp_path_factory.mktemp("light"), with_pip=True)
    (packages,) = home.glob("lib/*/site-packages")
    for large in (each for each in distributions() if GIGABYTES.fullmatch(each.name)):
        for top in {file.parts[0] for file in large.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(large.locate_file(top))
    install = [home / "bin/pip", "install", "--quiet", "--no-compile", "--constraint", LOCK]
    subprocess.run([*install, ROOT / "site"], check=True, env=alone())
    assert not UNNEEDED & {each.name for each in distributions(path=[str(packages)])}
    return home / "bin/fedfill"


def alone():
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def call(*command, folder):
    return subprocess.run(command, cwd=folder, env=alone(), capture_output=True, text=True)


def test_it_takes_part_in_runs_and_uses_their_model(light, consortium, train, digits, tmp_path):
    own, *others = SITES[:3]
    for name in others:
        consortium.site(name, consortium.data(name, digits))
    (tmp_path / "site.yaml").write_text(POLICY)
    data = consortium.data(own, digits)
    command = [light, "site", "--name", own, "--data", data, "--exchange", f"s3://{EXCHANGE}"]
    secure = (*OVER_SITES, "secure.enabled=true", "rounds=1", "clients.quorum=3")
    backbone = ("model.name=facebook/dinov2-small", "model.image_size=28")
    runs = {
        "frozen": backbone,
        "flick": (),
        "fedavg": ("privacy.weights_epsilon=8", "privacy.sample_rate=1"),
    }
    with subprocess.Popen(command, cwd=tmp_path, env=alone()) as site:
        try:
            box = consortium.store(f"site-{own}", EXCHANGE) / "sites" / own
            eventually(lambda: site.poll() is not None or box.exists("card.json"), 300)
            for recipe, chosen in runs.items():
                summary = train(tmp_path / recipe, *secure, *chosen, recipe=recipe)
                manifest = RunFolder(tmp_path / recipe).manifest(1)
                assert (own in manifest.cohort, manifest.excluded) == (True, {})
                notes = [*manifest.incidents, *summary["incidents"]]
                assert not [each for each in notes if "failed" in each or "does not" in each]
        finally:
            site.kill()
    assert "summarise" in (tmp_path / f"site-{own}/sent.log").read_text()
    scored = call(light, "evaluate", "frozen/model", data, "--json", folder=tmp_path)
    assert json.loads(scored.stdout or "{}").get("count"), scored.stderr


def test_a_coordinators_command_says_what_to_install(light, tmp_path):
    ended = call(light, "run", "--preset", "demo", "--out", "run", folder=tmp_path)
    assert (ended.returncode, "pip install ." in ended.stderr) == (2, True)
    assert "Traceback" not in ended.stderr
