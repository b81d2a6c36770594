import errno
import os
import random
import shutil
import subprocess
from collections import Counter
from dataclasses import replace

import pandas as pd
import psutil
import pytest

from fedfill import InputError
from fedfill.data.parquet import write_parquet
from fedfill.engine import loading
from fedfill.modalities.registry import IMAGE
from fedfill.runs.run_folder import RunFolder
from fedfill.storage.store import Store
from fedfill.synthesis.backends import Backends
from fedfill.synthesis.generators.diffusion import Diffusion
from fedfill.synthesis.language.local import LocalModel
from tests.conftest import eventually
from tests.helpers import as_options, snapshot, weights_of

LIKE_FLICK_RUN = ("rounds=3", "prompts.writer=transformers")


def test_a_killed_command_resumes_to_the_same_bytes_and_leaves_no_server(
    tmp_path, small, flick_run
):
    out = tmp_path / "run"
    options = as_options([*small, *LIKE_FLICK_RUN, "subflows=true"])
    command = ["fedfill", "run", "--preset", "demo", *options, "--out", out]
    no_server = {key: value for key, value in os.environ.items() if key != "PREFECT_API_URL"}
    with subprocess.Popen(command, env=no_server, stderr=subprocess.DEVNULL) as process:
        eventually((out / "rounds/0002/prompts.json").exists, 300)
        servers = psutil.Process(process.pid).children()
        process.kill()
    assert servers
    eventually(lambda: all(not s.is_running() or s.status() == "zombie" for s in servers), 30)

    done = subprocess.run(command, env=no_server, capture_output=True, text=True, check=True)
    assert weights_of(out) == weights_of(flick_run)
    assert "Resuming" in done.stderr
    assert "round 3/3" in done.stderr
    said = (done.stderr + done.stdout).splitlines()
    of_prefect = [line.partition(":")[0] for line in said if "prefect" in line.lower()]
    assert of_prefect == ["A temporary Prefect server"]  # and none of its own logging


def test_a_disk_that_keeps_filling_costs_nothing_twice(train, tmp_path, flick_run, monkeypatch):
    """Writes fail at seeded moments all through the run, each leaving half a file."""
    chance, room, bought, failures = random.Random(0), 0, [], 0
    write, models = Store.write, {}

    def filling(store, key, content):
        nonlocal room
        room -= 1
        # A result that cannot be written down at all has to be bought again.
        if room < 0 and not store.url.endswith(("prompts", "drawings")):
            write(store, f"{key}.partial", content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        write(store, key, content)

    def recording(method):
        return lambda self, items: bought.extend(map(repr, items)) or method(self, items)

    monkeypatch.setattr(Store, "write", filling)
    monkeypatch.setattr(Diffusion, "draw", recording(Diffusion.draw))
    monkeypatch.setattr(LocalModel, "reply", recording(LocalModel.reply))
    # Loading the models anew after each failure would only make the test slow.
    monkeypatch.setattr(
        "fedfill.engine.loading.Backends", lambda *given: models.setdefault(0, Backends(*given))
    )
    tries = Counter()
    while not (tmp_path / "report.html").exists():
        # Each try of a round gets further than the last, so the run is sure to end.
        tries[done := RunFolder(tmp_path).rounds_done()] += 1
        room = 18 * tries[done] - chance.randrange(18)
        try:
            train(tmp_path, *LIKE_FLICK_RUN)
        except OSError:
            failures += 1
    assert failures >= 5
    assert weights_of(tmp_path) == weights_of(flick_run)
    assert len(bought) == len(set(bought)) > 0
    assert pd.read_parquet(tmp_path / "pool").equals(pd.read_parquet(flick_run / "pool"))


def test_more_rounds_extend_a_run_even_after_it_and_its_data_moved(train, tmp_path, digits_file):
    adam = ["server.optimiser=adam", "server.learning_rate=0.01"]
    train(tmp_path / "whole", "rounds=4", *adam, recipe="tuned")
    train(tmp_path / "start", "rounds=2", *adam, recipe="tuned")
    moved = (tmp_path / "start").rename(tmp_path / "moved [1] {x}")
    data = shutil.copy(digits_file, tmp_path)
    train(moved, "rounds=4", f"data.train={data}", *adam, recipe="tuned")
    assert weights_of(moved) == weights_of(tmp_path / "whole")


def test_other_settings_or_unrelated_data_never_touch_an_existing_run(train, tmp_path, digits):
    out = tmp_path / "run"
    train(out, recipe="fedavg")
    before = snapshot(out)
    write_parquet(
        [replace(e, label=f"{e.label}s") for e in digits], tmp_path / "else.parquet", IMAGE
    )
    for change, message in [
        ("training.epochs=2", "training.epochs was 1, and is now 2"),
        ("rounds=1", "2 are already done"),
        (f"data.train={tmp_path / 'else.parquet'}", "the data changed"),
    ]:
        with pytest.raises(InputError, match=message):
            train(out, change, recipe="fedavg")
    assert snapshot(out) == before

    train(out, "seed=1", recipe="fedavg", set_aside=True)
    (earlier,) = (tmp_path / "earlier").glob("run-*")
    assert weights_of(earlier) == before[out / "model/model.safetensors"] != weights_of(out)


def test_the_scorer_of_private_captions_cannot_change_on_resume(train, tmp_path):
    private = ["privacy.captions_epsilon=4", "flick.retrieve=false", "rounds=1"]
    train(tmp_path, *private)
    with pytest.raises(InputError, match=r"scorer\.model was pocket:clip"):
        train(tmp_path, *private, "rounds=2", "scorer.model=another/clip")


@pytest.mark.parametrize("file", ["flows/rounds.py", "tasks/steps.py", "fedfill/engine/round.py"])
def test_the_digest_of_the_code_covers_the_flows_and_tasks(tmp_path, monkeypatch, file):
    assert (loading.ROOT / file).exists()
    monkeypatch.setattr(loading, "ROOT", tmp_path)
    (own := tmp_path / file).parent.mkdir(parents=True)
    digests = {own.write_text(text) and loading.code_digest() for text in ("a = 1", "a = 2")}
    assert len(digests) == 2


def test_a_folder_of_other_files_is_refused(train, tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="other files"):
        train(tmp_path, set_aside=True)


def test_a_second_run_into_one_folder_is_refused(train, tmp_path):
    def second_run(_):
        with pytest.raises(InputError, match="Another run is writing"):
            train(tmp_path, recipe="fedavg")

    assert train(tmp_path, recipe="fedavg", tamper=second_run)["rounds"] == 2


@pytest.mark.parametrize("file", ["rounds/0002/checkpoint.safetensors", "run.json"])
def test_a_damaged_file_is_named(train, tmp_path, file):
    train(tmp_path, recipe="fedavg")
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:100])
    with pytest.raises(InputError, match=f"{file} is damaged"):
        train(tmp_path, "rounds=3", recipe="fedavg")


@pytest.mark.parametrize(
    ("assignment", "advice"),
    [
        ("generator.model=no/such/folder", "generator.model: cannot load.*hf download"),
        ("captioner.model=no/such/folder", "captioner.model: cannot load"),
        ("prompts.writer=openai", "set prompts.base_url"),
    ],
)
def test_a_missing_model_or_key_stops_the_run_before_round_one(train, tmp_path, assignment, advice):
    with pytest.raises(InputError, match=advice):
        train(tmp_path / "run", assignment)
    assert not (tmp_path / "run").exists()
