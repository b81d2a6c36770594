"""`fedfill check` says what a run would fetch and take, and fetches none of it."""

import re

import pytest
from huggingface_hub import constants

from fedfill.base.hub_weights import Stored, look_up
from fedfill.engine.admission import open_run
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import resolve
from flows.run import execute
from tests.helpers import as_options

MB = 10**6
PAINTER = {
    "model_index.json": 1,
    "whole.safetensors": 900 * MB,
    "unet/model.safetensors": 3000 * MB,
    "unet/model.fp16.safetensors": 1500 * MB,
    "unet/model.bin": 3000 * MB,
    "vae/model.safetensors": 300 * MB,
}
MODELS = ["generator.model=ours/painter", "captioner.model=ours/silent", "flick.retrieve=false"]
MODELS += ["prompts.writer=transformers", "prompts.model=ours/writer"]


@pytest.fixture
def hub(httpserver, monkeypatch, tmp_path):
    """It lists two models, refuses to speak of a third, and lacks a fourth. Its cache is empty."""
    monkeypatch.setattr(constants, "ENDPOINT", httpserver.url_for("").rstrip("/"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    for name, files in {"painter": PAINTER, "writer": {"model.safetensors": 700 * MB}}.items():
        siblings = [{"rfilename": file, "size": size} for file, size in files.items()]
        about = {"id": f"ours/{name}", "siblings": siblings}
        httpserver.expect_request(f"/api/models/ours/{name}").respond_with_json(about)
    httpserver.expect_request("/api/models/ours/silent").respond_with_data(status=403)
    httpserver.expect_request("/api/models/ours/typo").respond_with_data(
        status=404, headers={"X-Error-Code": "RepoNotFound"}
    )
    return httpserver


def test_it_states_sizes_and_downloads_nothing(fedfill, small, hub):
    status, out, complaint = fedfill("check", "--preset=demo", *as_options([*small, *MODELS]))
    assert status == 0, complaint
    assert "ours/painter (generator.model): 3.3 GB, to download as the run starts" in out
    assert "ours/writer (prompts.model): 700 MB, to download as the run starts" in out
    assert "ours/silent (captioner.model): size unknown" in out
    assert [request.path for request, _ in hub.log if "/resolve/" in request.path] == []
    assert "Training for 2 rounds" in out

    typo = as_options([*small, *MODELS, "generator.model=ours/typo"])
    status, _, complaint = fedfill("check", "--preset=demo", *typo)
    assert (status, "has no such model" in " ".join(complaint.split())) == (2, True)


def test_what_is_on_disk_is_known_with_or_without_the_hub(hub, tmp_path):
    for name in ("writer", "silent"):
        home = tmp_path / f"models--ours--{name}"
        (snapshot := home / "snapshots" / ("0" * 40)).mkdir(parents=True)
        (home / "refs").mkdir()
        (home / "refs/main").write_text(snapshot.name)
        (snapshot / "config.json").write_text("{}")
        assert not look_up("prompts.model", f"ours/{name}").on_disk
        (snapshot / "model.safetensors").write_bytes(bytes(5))
    assert look_up("prompts.model", "ours/writer") == Stored(700 * MB, on_disk=True)
    assert look_up("prompts.model", "ours/silent") == Stored(5, on_disk=True)


def test_it_foresees_a_frozen_run(prefect_api, fedfill, digits_file, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFILL_CACHE", str(tmp_path / "cache"))
    given = [f"data.train={digits_file}", "model.image_size=28", "clients.partition=natural"]
    given += ["device=cpu", "subflows=false", "tasks=false", "history.enabled=false"]
    given += ["scorer.model=pocket:clip"]

    def check(recipe, *more):
        options = ["--preset=images", f"--preset={recipe}", *as_options([*given, *more])]
        status, out, complaint = fedfill("check", *options)
        assert status == 0, complaint
        return out

    out = check("frozen")
    assert "Embedding 144 of 144 images" in out
    assert "facebook/dinov2-small (model.name): 88 MB" in out
    assert ("Weights sent" in out, "Training for" in out) == (False, False)
    with open_run(resolve(["images", "frozen"], None, given), tmp_path / "run", False) as run:
        execute(run)
    (only,) = RunFolder(tmp_path / "run").manifests()
    sent = float(re.search(r"and back: (\S+) MB", out)[1])
    assert sent == pytest.approx((only.bytes_up + only.bytes_down) / MB, rel=0.02)
    model = (tmp_path / "run/model/model.safetensors").stat().st_size / MB
    assert float(re.search(r"(\d+) MB for the model", out)[1]) == pytest.approx(model, abs=1)
    assert "--preset local" not in (tmp_path / "run/report.html").read_text()

    out = check("best", f"generator.gallery={digits_file}")
    assert "none, as all" in out
    assert "prompts.model" not in out
