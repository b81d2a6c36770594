"""The warm start, the best recipe, Flick's switches and the base algorithms, in whole runs."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

from fedfill import InputError, Pool
from fedfill.data.parquet import write_parquet
from fedfill.engine.round import named
from fedfill.methods.best import rehearsal
from fedfill.methods.fedavg import memory
from fedfill.methods.fedavg.client import TRAIN
from fedfill.modalities.image.decoding import decode, to_png
from fedfill.modalities.image.digits import handwritten_digits
from fedfill.modalities.image.medium import Images
from fedfill.modalities.registry import IMAGE
from fedfill.runs.pool.generation import Script
from fedfill.runs.run_folder import PROMPTS_FILE, RunFolder
from fedfill.storage.message import Message
from fedfill.training import metrics
from fedfill.training.classifier import Classifier
from fedfill.training.tally import bar_over_chance
from tests.helpers import answering, as_options, weights_of

JUDGED = ("data.validation_fraction=0.4", "warm_start.images=60", "warm_start.steps=80")


def retouched(content):
    image = decode(content)
    red, green, blue = image.getpixel((0, 0))
    image.putpixel((0, 0), (red ^ 1, green, blue))
    return to_png(image)


def gallery(path, entries):
    """A pixel differs in each, as a gallery's copies of test images are not handed out."""
    write_parquet(
        (replace(entry, content=retouched(entry.content)) for entry in entries), path, IMAGE
    )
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
    report = (tmp_path / "run/report.html").read_text()
    assert ("from the class name" in report, "Captions →" in report) == (True, False)
    assert summary["warm_start"]["used"]
    train(tmp_path / "cold", recipe="fedavg")
    assert weights_of(tmp_path / "cold") != weights_of(tmp_path / "run")


def test_the_warm_starts_score_is_that_of_the_model_which_clients_first_get(
    train, tmp_path, digits
):
    runs, scores = [], []

    def scoring(client, request):
        first = client.classifier.with_weights(request.weights)
        scores.append(metrics.evaluate(first, runs[0].data.test).accuracy)
        return TRAIN.answer(client, request)

    def tamper(run):
        runs.append(run)
        answering(train=scoring)(run)

    given = [*JUDGED, gallery(tmp_path / "gallery.parquet", digits), "rounds=1"]
    summary = train(tmp_path / "run", *given, recipe="gpt-fl", tamper=tamper)
    assert set(scores) == {summary["warm_start"]["test_accuracy"]}
    assert scores[0] > 0.6  # chance is a third


@pytest.mark.parametrize("seed", range(3))
def test_best_beats_tuned_where_each_client_has_one_class(train, tmp_path, seed):
    """With the real generator, and a test set of 300 digits that no choice has seen."""
    known = [entry for entry in handwritten_digits() if entry.label in ("zero", "one", "seven")]
    order = np.random.default_rng(0).permutation(len(known))
    given = [f"seed={seed}", "rounds=4", "clients={count: 6, per_round: 2, classes_each: 1}"]
    given += ["clients.within_domains=false", "history.enabled=false", "generator.steps=10"]
    given += ["data.validation_fraction=0.4", "warm_start={images: 90, steps: 200}"]
    for part, rows in {"train": order[:150], "test": order[150:450]}.items():
        write_parquet([known[row] for row in rows], file := tmp_path / f"{part}.parquet", IMAGE)
        given.append(f"data.{part}={file}")
    best, tuned = (train(tmp_path / name, *given, recipe=name) for name in ("best", "tuned"))
    assert (best["method"], best["warm_start"]["used"]) == ("best", True)
    assert best["accuracy"] > tuned["accuracy"] + 0.1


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


def test_best_uses_good_images_resumes_exactly_and_counts_its_costs(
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
            rehearsal,
            "choose",
            named("choose")(lambda r, *a: choose(r, *a) if r.number < 3 else 1 / 0),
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

    monkeypatch.setattr(rehearsal, "fit_synthetic", ruin)
    settings = [*JUDGED, gallery(tmp_path / "gallery.parquet", digits)]
    train(tmp_path / "ruined", *settings, recipe="best")
    train(tmp_path / "none", *settings, "rehearsal.steps=0", recipe="best")
    assert RunFolder(tmp_path / "ruined").manifest(2).details["rehearsal_kept"] == 0
    assert weights_of(tmp_path / "ruined") == weights_of(tmp_path / "none")


def test_the_bar_is_higher_on_few_images():
    assert bar_over_chance([1000] * 10, 3) == pytest.approx(0.19)
    assert bar_over_chance([8, 8, 0], 3) == pytest.approx(0.5 + 3 * 0.125)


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
    assert "began without one" in fedfill("fork", flick_run, *options)[2]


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
                lambda c, w, *d: starts.append((w, request.weights)) or with_weights(c, w, *d),
            )
            ends.append(reply := TRAIN.answer(client, request))
        return reply

    two = ["clients.count=2", "clients.per_round=2", "clients.within_domains=false", "workers=1"]
    runs = []
    tamper = answering(train=watched)
    summary = train(
        tmp_path, *two, recipe="fedavg fedbn", tamper=lambda r: runs.append(r) or tamper(r)
    )
    start, sent = starts[2]
    for name, tensor in start.items():
        assert torch.equal(tensor, (ends[0].weights if ".norm" in name else sent)[name])
    assert not torch.equal(
        start["features.norm0.running_mean"], sent["features.norm0.running_mean"]
    )
    kept = Message.read(RunFolder(tmp_path).client("client-00"), f"{memory.FOLDER}/2.safetensors")
    assert len(kept.tensors) == 3 * 5
    served = safetensors.torch.load(weights_of(tmp_path))
    own = (served | {n: t for n, t in end.weights.items() if ".norm" in n} for end in ends[2:])
    scores = [metrics.evaluate(runs[0].classifier.with_weights(w), runs[0].data.test) for w in own]
    assert summary["own_models"]["accuracy"] == np.mean([each.accuracy for each in scores])
    assert summary["own_models"]["accuracy"] != summary["accuracy"]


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


def test_check_counts_the_traffic_that_a_run_has_with_scaffolds_controls(
    train, fedfill, small, tmp_path
):
    given = [
        "rounds=6",
        "training.control=1",
        "data.validation_fraction=0",
        "history.enabled=false",
    ]
    train(tmp_path, *given, recipe="fedavg")
    sent = sum(each.bytes_up + each.bytes_down for each in RunFolder(tmp_path).manifests())
    out = fedfill("check", "--preset=demo", "--preset=fedavg", *as_options([*small, *given]))[1]
    assert float(re.search(r"both ways: (\S+) MB", out)[1]) == pytest.approx(sent / 1e6, abs=0.1)


def test_a_hub_data_set_is_read_by_its_split(digits, tmp_path, monkeypatch):
    """From the Hub client's own cache, as no data set can be counted on to download."""
    from huggingface_hub import constants

    from fedfill.modalities.run_data import read_splits
    from fedfill.settings import resolve

    repository, commit = tmp_path / "datasets--someone--digits", "0" * 40
    (shards := repository / "snapshots" / commit / "data").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    rare = [entry for entry in digits if entry.label != "one" or entry.domain == "chalk"]
    write_parquet(rare[:-9], shards / "train-00000-of-00001.parquet", IMAGE)
    write_parquet(rare[-9:] + rare[:20], shards / "test-00000-of-00001.parquet", IMAGE)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    sources = [f"data.{split}=hub:someone/digits:{split}" for split in ("train", "test")]
    classes, train, test, _ = read_splits(
        resolve(["domainnet"], None, [*sources, "data.commonest_classes=2"]), Images(8)
    )
    assert classes.names == ("seven", "zero")
    assert len(train) == sum(entry.label != "one" for entry in rare[:-9])
    assert 0 < len(test) <= 29
    with pytest.raises(InputError, match="Cannot download hub:someone/other:train"):
        read_splits(
            resolve(["pacs"], assignments=["data.train=hub:someone/other:train"]), Images(8)
        )
