"""`fedfill init` writes a project that suits the data and the machine."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from dvc.repo import Repo

from fedfill import InputError
from fedfill.data.entry import Entry
from fedfill.data.parquet import write_parquet
from fedfill.modalities.audio import waves
from fedfill.modalities.registry import IMAGE
from fedfill.modalities.run_data import run_data
from fedfill.settings import dump_yaml, parse_yaml, resolve
from fedfill.settings.section import Role
from fedfill.settings.watching import FIXED
from fedfill.settings.whole import covers, fields, keys_with
from fedfill_cli.project import repository
from tests.helpers import SITES, call, write_folders
from tests.trees import ROWS, fill, png, put

PARAMS = Path("params.yaml")


@pytest.fixture
def init(fedfill, tmp_path, monkeypatch):
    """Start `study` on a machine without a GPU, and go there. DVC is slow to set up."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    def start(*options, with_dvc=False):
        if not with_dvc:
            monkeypatch.setattr(repository, "set_up", lambda folder: None)
        status, out, complaint = fedfill("init", "study", *options)
        if status == 0:
            monkeypatch.chdir(tmp_path / "study")
        return status, " ".join((out + complaint).split())

    return start


def clients_of(settings):
    return run_data(settings, IMAGE.medium(settings)).clients


def test_sites_become_the_clients_and_a_relative_path_stays_relative(init, tmp_path, digits):
    write_folders(tmp_path / "photos", digits, domains=True)
    status, said = init("--train", "photos", with_dvc=True)
    assert (status, "4 sites" in said, "no generator is set" in said) == (0, True, True)
    best = resolve()
    assert (best.data.train, best.clients.per_round, best.generates) == ("../photos", 4, False)
    assert tuple(clients_of(best)) == SITES
    frozen = resolve(["frozen"], PARAMS)
    assert (frozen.rounds, frozen.model.name) == (1, best.model.name)
    assert best.model == resolve(["images"]).model
    assert list(json.loads(call("dvc", "status", "--json"))) == [
        "train-frozen",
        "train-best",
        "model",
        "report",
    ]


def test_each_stage_watches_what_it_reads_and_flick_runs_once_it_can_draw(init, digits_file):
    init("--train", digits_file)
    written = parse_yaml(PARAMS.read_text(), "")
    stages = parse_yaml(Path("dvc.yaml").read_text(), "")["stages"]
    drawing = ["generator.model=pocket:diffusion"]
    for recipe in ("frozen", "best"):
        watched = stages[f"train-{recipe}"]["params"]
        read = set(filter(resolve([recipe], PARAMS, drawing).reads, fields()))
        assert {key for key in read if not covers(watched, key)} <= keys_with(
            Role.NO_EFFECT
        ) | FIXED
        assert set(watched) <= {*written, *(f"recipes.{name}" for name in written["recipes"])}
    with pytest.raises(InputError, match=r"needs a generator\.model"):
        resolve(["flick"], PARAMS)
    flick = resolve(["flick"], PARAMS, drawing)
    assert (flick.data.train, flick.prompts.writer) == (str(digits_file), "transformers")


@pytest.mark.parametrize("sites", [1, 2])
def test_a_tables_column_names_the_sites_and_none_is_invented(init, tmp_path, digits, sites):
    write_parquet([e for e in digits if e.domain in SITES[:sites]], tmp_path / "a.parquet", IMAGE)
    _, said = init("--train", "a.parquet")
    assert len(clients_of(resolve())) == resolve().clients.per_round == sites
    assert ("one client holds it all" in said) == (sites == 1)


def test_a_site_that_the_test_split_may_swallow_is_not_counted_on(init, tmp_path, digits):
    entries = [replace(digits[0], domain="tiny"), *(e for e in digits if e.domain in SITES[:2])]
    write_parquet(entries, tmp_path / "a.parquet", IMAGE)
    init("--train", "a.parquet")
    assert (resolve().clients.partition, resolve().clients.per_round) == ("natural", 2)


def test_folders_that_may_be_patients_need_an_answer(init, tmp_path, digits):
    entries = [replace(e, domain=f"patient{n // 4}") for n, e in enumerate(digits)]
    write_folders(tmp_path / "scans", entries, domains=True)
    status, said = init("--train", "scans")
    assert (status, "Set --upper-folders to patients" in said) == (2, True)
    assert not (tmp_path / "study").exists()
    assert init("--train", "scans", "--upper-folders", "patients")[0] == 0
    data = run_data(settings := resolve(), IMAGE.medium(settings))
    (only,) = data.clients.values()
    assert len(set(only.train.groups())) > 10
    assert set(only.train.groups()).isdisjoint(data.test.groups())


def test_the_rules_for_reading_are_asked_for_and_kept(init, tmp_path):
    fill(tmp_path / "scans", "{label}/batch{few}/{n}.png")
    status, said = init("--train", "scans")
    assert (status, "--set 'data.layout=" in said) == (2, True)
    status, said = init("--train", "scans", "--set=data.layout=class", "--set=data.ignore=[1*]")
    assert (status, "match data.ignore: 11" in said) == (0, True), said
    (only,) = clients_of(resolve()).values()
    assert {entry.label for entry in only.train.entries} == {"benign", "malignant"}


def test_dvc_sees_a_listed_image_change(init, tmp_path):
    fill(tmp_path, "our scans/{few}/{n}.png")
    rows = "".join(f"our scans/{n % 3}/{n}.png,{label}\n" for n, label in ROWS)
    put(tmp_path / "list.csv", f"path,label\n{rows}")
    assert init("--train", "list.csv", with_dvc=True)[0] == 0
    put(Path("runs/frozen/run.json"), "{}")
    with Repo() as project:
        project.commit("train-frozen", force=True)
        assert project.status("train-frozen") == {}
    put(tmp_path / "our scans/1/7.png", png(100))
    with Repo() as project:
        (change,) = project.status("train-frozen")["train-frozen"]
    assert [Path(path).name for path in change["changed deps"]] == ["our scans"]
    assert '"../our scans"' in Path("dvc.yaml").read_text()


def test_listed_files_beside_the_project_are_looked_at_every_time(init, tmp_path):
    fill(tmp_path, "{n}.png")
    put(tmp_path / "list.csv", "id,label\n" + "".join(f"{n},{label}\n" for n, label in ROWS))
    assert init("--train", "list.csv")[0] == 0
    stage = parse_yaml(Path("dvc.yaml").read_text(), "")["stages"]["train-best"]
    assert (stage["deps"], stage["always_changed"]) == (["${data.train}"], True)


def test_a_gpu_gets_a_generator_and_an_endpoint_its_prompts(init, digits_file, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    init("--train", digits_file, "--endpoint", "http://127.0.0.1:1/v1", "--endpoint-model", "ours")
    settings = resolve()
    assert "stable-diffusion" in settings.generator.model
    assert (list(settings.services()), settings.prompts.model) == (["prompts"], "ours")


@pytest.mark.parametrize("has_piper", [True, False])
def test_clips_get_the_speech_task(init, tmp_path, monkeypatch, has_piper):
    monkeypatch.setattr("fedfill_cli.project.plan.find_spec", lambda name: has_piper or None)
    clip = waves.to_wav(np.sin(np.arange(4000, dtype=np.float32)))
    entries = [Entry("", clip, word) for word in ("yes", "no")]
    write_folders(tmp_path / "clips", entries, suffix=".wav")
    assert init("--train", "clips")[0] == 0
    own, task = resolve(), resolve(["speech"])
    assert (own.data.kind, own.model, own.audio) == ("audio", task.model, task.audio)
    assert own.generates == has_piper


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--train .", "lies in the data"),
        ("--train empty", "holds no image files"),
        ("--train photos --upper-folders sites", "has folders above class folders"),
        ("--train photos --endpoint https://a.invalid", "need each other"),
        ("--train photos --endpoint https://me:pw@a.invalid --endpoint-model m", "base_url"),
        ("--upper-folders sites", "need --train"),
    ],
)
def test_bad_input_leaves_nothing_behind(init, tmp_path, digits, options, message):
    write_folders(tmp_path / "photos", digits[:4])
    (tmp_path / "empty").mkdir()
    status, said = init(*options.split())
    assert (status, message in said, (tmp_path / "study").exists()) == (2, True, False), said


def test_a_file_builds_only_on_a_task(tmp_path):
    (file := tmp_path / "params.yaml").write_text("builds_on: tuned")
    with pytest.raises(InputError, match="tuned is none"):
        resolve(file=file)
    file.write_text("builds_on: images")
    assert resolve(file=file) == resolve(["images"])
    with pytest.raises(InputError, match="both tasks"):
        resolve(["demo"], file)


def test_an_endpoint_that_would_not_be_used_is_refused_unless_a_run_was_stored_so(tmp_path):
    address = "prompts.base_url=https://llm.invalid/v1"
    with pytest.raises(InputError, match=r"Set prompts\.writer to openai"):
        resolve(["images", "flick"], assignments=[address])
    assert not resolve(["images", "frozen"], assignments=[address]).services()
    stored = resolve(["images", "flick"]).model_dump(mode="json")
    stored["prompts"]["base_url"] = "https://llm.invalid/v1"
    (file := tmp_path / "settings.yaml").write_text(dump_yaml(stored))
    assert resolve(file=file).model_dump(mode="json") == stored
