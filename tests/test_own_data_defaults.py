"""Presets for one's own data use all of it, and `check` says who would see what."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fedfill.data.entry import Entry
from fedfill.modalities.audio import waves
from fedfill.settings import resolve
from fedfill.settings.presets import recipes
from tests.helpers import as_options, write_folders

BENCHMARKS = ("cifar10", "domainnet", "office-caltech", "pacs")


@pytest.mark.parametrize("recipe", [name for name in recipes() if "text" not in name])
def test_no_recipe_drops_or_mirrors_ones_own_images(recipe):
    settings = resolve(["images", recipe])
    fedmgp, flips = settings.fedmgp, (settings.training, settings.warm_start)
    assert (fedmgp.novel_classes, fedmgp.shots) == (False, None)
    assert (settings.data.commonest_classes, settings.clients.classes_kept) == (None, None)
    assert [each.augmentation.flip for each in flips] == [0, 0]


def test_benchmarks_keep_their_protocols():
    for task in BENCHMARKS:
        settings = resolve([task, "promptfl"])
        assert (settings.fedmgp.novel_classes, settings.fedmgp.shots) == (True, 16)
    assert resolve(["demo", "fedmgp"]).fedmgp.novel_classes
    digits = resolve(["spoken-digits", "gpt-fl"])
    assert (digits.clients.classes_kept, digits.audio.seconds, digits.generates) == (3, 0.8, True)
    assert [resolve([task]).data.test_fraction for task in ("bbh", "questions")] == [0.4, 0.2]


def test_what_a_protocol_leaves_out_is_counted(fedfill, small):
    few = ["clients.count=2", "clients.per_round=2", "fedmgp.shots=8"]
    out = fedfill("check", "--preset", "demo", "--preset", "fedmgp", *as_options([*small, *few]))[1]
    assert "are excluded by fedmgp.novel_classes or fedmgp.shots" in out


def test_fedmgp_trains_on_all_of_ones_own_images(prefect_api, fedfill, digits_file, tmp_path):
    given = [f"data.train={digits_file}", "fedmgp.model=pocket:clip", "rounds=1", "device=cpu"]
    given += ["clients={count: 2, per_round: 2, partition: iid}", "history.enabled=false"]
    presets = ["--preset", "images", "--preset", "fedmgp"]
    assert fedfill("run", *presets, *as_options(given), "--out", tmp_path / "run")[0] == 0
    record = pd.read_json(tmp_path / "run/run.json", typ="series")
    by_class = np.sum([each["train"] for each in record["clients"].values()], axis=0)
    assert (by_class > 2 * 12).tolist() == [True] * 3
    assert pd.read_json(tmp_path / "run/summary.json", typ="series")["left_out"] == {}


def test_speech_hears_all_of_every_clip_or_stops(prefect_api, fedfill, tmp_path):
    """The classes differ only above 4 kHz, in a quiet last second."""
    random, time = np.random.default_rng(0), np.arange(waves.RATE) / waves.RATE

    def clip(pitch):
        end = 0.01 * np.sin(2 * np.pi * pitch * time) * (time > 0.5)
        loud = np.sin(2 * np.pi * random.uniform(200, 900) * np.arange(2 * waves.RATE) / waves.RATE)
        return waves.to_wav(np.concatenate([0.9 * loud, end]).astype(np.float32))

    entries = [
        Entry("", clip(pitch), f"at{pitch}", speaker)
        for speaker in ("ann", "bo")
        for pitch in (4500, 5500, 6500, 7500) * 10
    ]
    root = write_folders(tmp_path / "clips", entries, domains=True, suffix=".wav")
    given = [f"data.train={root}", "clients.per_round=2", "rounds=12", "history.enabled=false"]
    command = ["run", "--preset", "speech", "--preset", "fedavg", "--out", tmp_path / "run"]
    command += as_options([*given, "subflows=false", "tasks=false", "device=cpu"])
    status, _, complaint = fedfill(*command)
    assert (status, "Set audio.seconds to 3 " in " ".join(complaint.split())) == (2, True)
    assert fedfill(*command, "--set", "audio.seconds=3")[0] == 0
    record = pd.read_json(tmp_path / "run/run.json", typ="series")
    assert all(all(each["train"]) for each in record["clients"].values())
    assert (
        pd.read_json(tmp_path / "run/summary.json", typ="series")["accuracy"] > 0.5
    )  # chance is 0.25


def test_check_names_every_host_before_it_reads_anything(fedfill, tmp_path):
    given = [f"data.train={tmp_path / 'absent'}", "prompts.base_url=https://llm.invalid/v1"]
    given += ["prompts.writer=openai", "generator.model=any/painter"]
    given += ["generator.queue=s3://queue/a", "history.remote=s3://pools/a"]
    given += ["history.endpoint_url=https://store.invalid", "history.git=https://git.invalid/a"]

    def seen_by(recipe):
        status, out, _ = fedfill("check", "--preset=images", "--preset", recipe, *as_options(given))
        assert status == 2
        return lambda host: next(line for line in out.splitlines() if host in line)

    flick, best = seen_by("flick"), seen_by("best")
    assert "would see clients' captions" in flick("llm.invalid")
    assert "prompts made from clients' captions" in flick("s3://queue/a")
    assert "checkpoints" in flick("s3://pools/a at https://store.invalid")
    assert "commits" in flick("git.invalid")
    assert "127.0.0.1" in flick("(Prefect)")
    assert "captions" not in best("llm.invalid") + best("s3://queue/a") + best("store.invalid")


def test_the_probe_leaves_a_users_picture_alone(fedfill, small, tmp_path):
    Image.new("RGB", (8, 8)).save(own := tmp_path / "probe.png")
    before = own.read_bytes()
    status, _, said = fedfill(
        "check", "--preset=demo", "--probe", "--sheet", own, *as_options(small)
    )
    assert (status, "--sheet" in said, own.read_bytes()) == (2, True, before)
