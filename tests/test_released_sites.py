"""What the first release's sites and their coordinator stored. Never remake the archive.

Two sites had trained for one round of `run`, of the two that their ε of 3 was planned for.
"""

import tarfile
from pathlib import Path

from fedfill.apps.site.policy import Policy
from fedfill.apps.site.site import Site
from fedfill.runs.run_folder import RunFolder
from fedfill.storage.store import Store
from tests.consortium import Consortium

NAMES = ("chalk", "notepad")


def test_upgraded_sites_have_only_what_was_left_of_their_budgets(
    prefect_api, fedfill, tmp_path, monkeypatch
):
    with tarfile.open(Path(__file__).with_name("released") / "format-1-sites.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    logs = {name: Path(f"site-{name}/sent.log").read_text() for name in NAMES}
    with Consortium(None, tmp_path) as consortium:
        for name in NAMES:
            policy = Policy(device="cpu", secure={"least_partners": 1})
            site = Site(name, f"data/{name}", policy, Path(f"site-{name}"))
            consortium.start(site.listener(Store(tmp_path / "exchange")))
        same = ("run", "--params", "run/settings.yaml", "--set", "privacy.planned_rounds=4")
        status, _, complaint = fedfill(*same, "--set", "rounds=4", "--out", "next")
    assert status == 0, complaint
    assert fedfill("verify", "run")[0] == 0
    before, rounds = RunFolder.at("run").manifest(1), RunFolder.at("next").manifests()
    for name in NAMES:
        assert before.privacy[name]["weights"] < rounds[0].privacy[name]["weights"] <= 3
        assert name not in rounds[0].excluded
        assert "budget" in rounds[2].excluded[name]  # a fresh one would last for four rounds
        assert Path(f"site-{name}/sent.log").read_text().startswith(logs[name])
