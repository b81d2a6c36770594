"""The warm start, the best recipe, Flick's switches and the base algorithms, in whole runs."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from fedfill import InputError, Pool
from fedfill.data.images import decode, to_png
from fedfill.data.parquet import write_parquet
from fedfill.methods import fedavg, memory, rehearsal
from fedfill.methods.generation.records import Details, Script
from fedfill.methods.warm_start import bar
from fedfill.storage.message import Message
from fedfill.storage.run_folder import PROMPTS_FILE, RunFolder
from fedfill.training.classifier import Classifier
from tests.helpers import as_options, weights_of

JUDGED = ("data.validation_fraction=0.4", "warm_start.images=60", "warm_start.steps=80")


def retouched(content):
    image = decode(content)
    red, green, blue = image.getpixel((0, 0))
    image.putpixel((0, 0), (red ^ 1, green, blue))
    return to_png(image)


def gallery(path, entries):
    """A pixel differs in each, as a gallery's copies of test images are not handed out."""
    write_parquet((replace(entry, content=retouched(entry.content)) for entry in entries), path)
    return f"generator.gallery={path}"


def test_gpt_fl_draws_evenly_from_class_names_and_sends_only_weights(train, tmp_path):
    few = ["warm_start.images=10", "prompts.writer=transformers", "warm_start.prompts_per_class=2"]
    summary = train(tmp_path / "run", *few, "generator.batch_size=4", recipe="gpt-fl")
    pool = Pool(tmp_path / "run")
    images = pool.images()
    assert Counter(images["label"]) == {"zero": 4, "one": 3, "seven": 3}
    assert len(set(images["guidance"]) & {1, 2, 3, 4, 5}) > 1
    assert set(images["prompt_author"]) == {"model"}
    assert all(pool.redraw(each).same for each in images.groupby("guidance")["id"].first())
    assert RunFolder(tmp_path / "run").round(1).load(PROMPTS_FILE, Script).captions == []
    assert not (tmp_path / "run/clients").exists()
    assert summary["warm_start"]["used"]
    assert 0 <= summary["warm_start"]["test_accuracy"] <= 1
    train(tmp_path / "cold", recipe="fedavg")
    assert weights_of(tmp_path / "cold") != weights_of(tmp_path / "run")


@pytest.mark.parametrize("spoil", ["labels", "pictures"])
def test_with_useless_images_best_is_tuned_and_says_so(train, tmp_path, digits, spoil):
    from PIL import Image

    random = np.random.default_rng(0)
    labels = random.permutation([entry.label for entry in digits]).tolist()
    noise = random.integers(0, 256, (len(digits), 32, 32, 3), np.uint8)
    spoilt = {
        "labels": [replace(e, label=label) for e, label in zip(digits, labels, strict=True)],
        "pictures": [
            replace(e, content=to_png(Image.fromarray(pixels)))
            for e, pixels in zip(digits, noise, strict=True)
        ],
    }[spoil]
    settings = [*JUDGED, gallery(tmp_path / "gallery.parquet", spoilt), "rehearsal.client_images=9"]
    train(tmp_path / "best", *settings, recipe="best")
    train(tmp_path / "tuned", *settings, recipe="tuned")
    assert weights_of(tmp_path / "best") == weights_of(tmp_path / "tuned")
    assert "The synthetic images are useless" in (tmp_path / "best/report.html").read_text()


def test_best_uses_good_images_resumes_exactly_and_keeps_its_books(
    train, tmp_path, digits, monkeypatch
):
    settings = [*JUDGED, gallery(tmp_path / "gallery.parquet", digits), "rounds=3"]
    settings += ["rehearsal.client_images=20", "generator.price_per_image=0.5"]
    summary = train(out := tmp_path / "whole", *settings, recipe="best")
    assert summary["warm_start"]["used"]
    assert summary["warm_start"]["balanced_accuracy"] > summary["warm_start"]["bar"]

    choose = rehearsal.choose
    with monkeypatch.context() as patch:
        patch.setattr(
            rehearsal, "choose", lambda at, *a: choose(at, *a) if at.number < 3 else 1 / 0
        )
        with pytest.raises(ZeroDivisionError):
            train(tmp_path / "broken", *settings, recipe="best")
    train(tmp_path / "broken", *settings, "workers=1", recipe="best")
    assert weights_of(tmp_path / "broken") == weights_of(out)

    costs, model = pd.read_csv(out / "costs.csv"), len(weights_of(out))
    assert costs["images_generated"].tolist() == [60, 0, 0]
    assert costs["fees"].tolist() == [30, 0, 0]
    assert (costs["seconds_generation"] > 0).tolist() == [True, False, False]
    assert (
        costs[["seconds_extra_training", "seconds_fine_tuning", "peak_memory"]].gt(0).all(axis=None)
    )
    # Three clients get and return a model and a control, and get 20 images. Eight judge two models.
    assert costs["bytes_up"][1] == pytest.approx(3 * 2 * model, rel=0.03)
    assert costs["bytes_down"][1] == pytest.approx(22 * model + 3 * 20 * 32 * 32 * 3, rel=0.03)
    assert all(0 < each.diversity < 10 for each in RunFolder(out).manifests())


def test_validation_throws_out_a_harmful_rehearsal(train, tmp_path, digits, monkeypatch):
    def ruin(classifier, *_):
        with torch.no_grad():
            classifier.network.head.bias[0] = 1000

    monkeypatch.setattr("fedfill.training.synthetic.rehearse", ruin)
    settings = [*JUDGED, gallery(tmp_path / "gallery.parquet", digits)]
    train(tmp_path / "ruined", *settings, recipe="best")
    train(tmp_path / "none", *settings, "rehearsal.steps=0", recipe="best")
    assert Details.of(RunFolder(tmp_path / "ruined"), 2).rehearsal_kept == 0
    assert weights_of(tmp_path / "ruined") == weights_of(tmp_path / "none")


def test_the_bar_is_higher_on_few_images():
    assert bar([1000] * 10) == pytest.approx(0.19)
    assert bar([8, 8, 0]) == pytest.approx(0.5 + 3 * 0.125)


@pytest.mark.slow
def test_a_purge_reaches_the_warm_starts_images(train, tmp_path):
    real = ["prompts.writer=transformers", "warm_start.prompts_per_class=2"]
    real += ["warm_start.captions=true"]
    train(tmp_path, *real, "warm_start.guarded=false", "rounds=1", recipe="best")
    pool = Pool(tmp_path)
    client = pool.show(pool.images()["id"].iloc[0]).facts["captions"][0]["client"]
    erased = pool.purge(client).images
    train(tmp_path, *real, "warm_start.guarded=false", recipe="best")
    assert 0 < len(erased) == 30 - RunFolder(tmp_path).manifest(2).pool.size


def test_a_fork_cannot_add_a_warm_start(fedfill, flick_run, tmp_path):
    options = ["--round", 1, "--preset", "gpt-fl", "--out", tmp_path / "fork"]
    assert "a fork cannot add one" in fedfill("fork", flick_run, *options)[2]


@pytest.mark.slow
def test_each_base_algorithm_changes_flick_in_its_own_way(train, tmp_path, digits):
    ready = [gallery(tmp_path / "gallery.parquet", digits), "flick.captions=false"]
    ready += ["flick.retrieve=false", "history.enabled=false", "training.batch_size=4"]
    ready += ["clients.per_round=6"]
    names = ["flick", "fedprox", "feddyn", "fednar", "scaffold", "fedavgm", "fedadam", "fedbn"]
    for name in names:
        summary = train(tmp_path / name, *ready, recipe=f"flick {name}")
        assert (summary["rounds_skipped"], summary["images_reused"]) == ([], 0)
    assert len({weights_of(tmp_path / name) for name in names}) == len(names)
    assert RunFolder(tmp_path / "flick").round(1).load(PROMPTS_FILE, Script).captions == []


def test_under_fedbn_a_client_goes_on_from_its_own_norm_layers(train, tmp_path, monkeypatch):
    starts, ends, with_weights = [], [], Classifier.with_weights

    def watched(client, request):
        with monkeypatch.context() as patch:
            patch.setattr(
                Classifier,
                "with_weights",
                lambda c, w, *d: starts.append((w, request.part())) or with_weights(c, w, *d),
            )
            ends.append(reply := fedavg.train(client, request))
        return reply

    two = ["clients.count=2", "clients.per_round=2", "clients.within_domains=false", "workers=1"]
    summary = train(
        tmp_path, *two, recipe="fedbn",
        tamper=lambda run: monkeypatch.setitem(run.method.operations, "train", watched),
    )  # fmt: skip
    start, sent = starts[2]
    for name, tensor in start.items():
        assert torch.equal(tensor, (ends[0].tensors if ".norm" in name else sent)[name])
    assert not torch.equal(
        start["features.norm0.running_mean"], sent["features.norm0.running_mean"]
    )
    kept = Message.read(RunFolder(tmp_path).client("client-00"), f"{memory.FOLDER}/2.safetensors")
    assert len(kept.tensors) == 3 * 5
    assert 0 <= summary["own_models"]["accuracy"] <= 1


def test_without_commonsense_prompts_are_captions_with_a_new_subject(train, tmp_path):
    switches = ["flick.commonsense=false", "flick.caption_choice=random", "prompts.writer=openai"]
    summary = train(tmp_path, *switches, "rounds=1")
    prompts = RunFolder(tmp_path).round(1).load(PROMPTS_FILE, Script).prompts
    assert (summary["llm_requests"], len(prompts)) == (0, 6)
    for prompt in prompts:
        assert f"digit {prompt.label}" in prompt.text
        assert prompt.text.split()[-3:] == prompt.captions[0].text.split()[-3:]


def test_the_probe_draws_a_sheet_and_scores_by_class(prefect_api, fedfill, small, tmp_path):
    options = [*as_options([*small, *JUDGED, "generator.steps=10"]), "--sheet", tmp_path / "a.png"]
    status, out, _ = fedfill("check", "--preset", "demo", "--preset", "best", "--probe", *options)
    assert (status, "At most 60 images" in out, "images are useful" in out) == (0, True, True)
    assert "seen only 60 of them" in out
    assert fedfill("check", "--preset", "demo", "--preset", "best", "--probe", *options)[0] == 0
    assert [path.read_bytes()[:4] for path in tmp_path.iterdir()] == [b"\x89PNG"]


def test_a_hub_data_set_is_read_by_its_split(digits, tmp_path, monkeypatch):
    """From the Hub client's own cache, as no data set can be counted on to download."""
    from huggingface_hub import constants

    from fedfill.data.simulation import read_splits
    from fedfill.settings import resolve

    repository, commit = tmp_path / "datasets--someone--digits", "0" * 40
    (shards := repository / "snapshots" / commit / "data").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    rare = [entry for entry in digits if entry.label != "one" or entry.domain == "chalk"]
    write_parquet(rare[:-9], shards / "train-00000-of-00001.parquet")
    write_parquet(rare[-9:] + rare[:20], shards / "test-00000-of-00001.parquet")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    sources = [f"data.{split}=hub:someone/digits:{split}" for split in ("train", "test")]
    classes, train, test, _ = read_splits(
        resolve(["domainnet"], None, [*sources, "data.commonest_classes=2"])
    )
    assert classes.names == ("seven", "zero")
    assert len(train) == sum(entry.label != "one" for entry in rare[:-9])
    assert 0 < len(test) <= 29
    with pytest.raises(InputError, match="Cannot download hub:someone/other:train"):
        read_splits(resolve(["pacs"], assignments=["data.train=hub:someone/other:train"]))
