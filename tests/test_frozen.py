"""Whole runs on a real DINOv2, at a size at which it costs next to nothing."""

import json
import re
import sqlite3
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
import pytest
import safetensors.torch
import torch

from fedfill import InputError
from fedfill.data import feature_cache
from fedfill.data.parquet import write_parquet
from fedfill.engine.loading import load
from fedfill.engine.models import load_model
from fedfill.methods.best import training_on
from fedfill.methods.best.weighing import _judged
from fedfill.methods.frozen.client import SUM, sums_of
from fedfill.methods.frozen.discriminant import Discriminant
from fedfill.methods.frozen.messages import REAL, SYNTHETIC, Trials
from fedfill.methods.frozen.sums import Sums
from fedfill.modalities.registry import IMAGE
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import resolve
from fedfill.training.classifier import Classifier
from tests.consortium import OVER_SITES
from tests.helpers import SITES, answering, untrained, weights_of
from tests.service import Service

CPU = torch.device("cpu")
DINOV2 = ("model.name=facebook/dinov2-small", "model.image_size=42", "history.enabled=false")
ON_TUNED = (*DINOV2, "tuning.group_norm=false", "training.learning_rate=0.003")
RESNET_BLOCK = ("model.name=resnet18.a1_in1k", "model.blocks=1")
LEAN = (*ON_TUNED, "model.trains=nothing", "training.control=0")


def head(run):
    return load_model(run, CPU).linear_head()


def table(entries, path):
    write_parquet(entries, path, IMAGE)
    return path


@pytest.fixture(scope="module")
def solved(train, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "frozen"
    train(out, *DINOV2, "clients.partition=natural", recipe="frozen")
    return out


@pytest.fixture(scope="module")
def others(digits):
    """Digits that no client has."""
    from fedfill.modalities.image.digits import handwritten_digits

    held, whole = {entry.content for entry in digits}, handwritten_digits()[::5]
    return [e for e in whole if e.label in ("zero", "one", "seven") and e.content not in held]


def test_one_round_gives_a_model_and_compares_each_site_with_itself_alone(solved):
    summary = RunFolder(solved).summary()
    assert (summary["method"], summary["rounds"]) == ("frozen", 1)
    assert summary["accuracy"] > 0.7
    assert summary["sites_alone"].keys() == summary["solution"]["by_client"].keys() == set(SITES)
    assert "Each client alone, and together" in (solved / "report.html").read_text()


def test_another_partition_gives_the_same_head_and_embeds_nothing(
    solved, train, tmp_path, embedded
):
    train(tmp_path / "run", *DINOV2, "seed=3", recipe="frozen")
    assert len(RunFolder(tmp_path / "run").manifest(1).cohort) == 8
    assert embedded == []
    torch.testing.assert_close(head(tmp_path / "run"), head(solved), atol=2e-3, rtol=1e-3)


def test_the_export_stands_alone_and_scores_as_the_run_did(solved, fedfill, digits, tmp_path):
    _, said, _ = fedfill("evaluate", solved, table(digits, tmp_path / "all.parquet"), "--json")
    assert json.loads(said)["accuracy"] > 0.8
    status, _, complaint = fedfill("export-onnx", solved, tmp_path / "model.onnx")
    assert status == 0, complaint


def test_a_configuration_cannot_name_code(solved):
    blueprint = load_model(solved, CPU).blueprint
    hostile = blueprint.config | {"attn_implementation": "some/kernel", "auto_map": {"a": "b"}}
    assert type(blueprint)(**blueprint.model_dump() | {"config": hostile}) == blueprint


def test_the_cache_embeds_only_what_is_new_or_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFILL_CACHE", str(tmp_path))
    pixels, counts = np.arange(5 * 12, dtype=np.uint8).reshape(5, 2, 2, 3), []

    def features(some, backbone="a"):
        def embed(rows):
            counts.append(len(rows))
            return np.array_split(some[rows].reshape(-1, 12).astype(np.float32), 2)

        found = feature_cache.cached_features(backbone, some, 12, embed)
        assert (found == some.reshape(-1, 12)).all()

    features(pixels[:3])
    features(pixels[::-1])
    with sqlite3.connect(tmp_path / "data/features.sqlite") as cache:
        cache.execute("UPDATE features SET vector = zeroblob(48) WHERE rowid = 1")
    features(pixels)
    features(pixels, "b")
    assert counts == [3, 2, 1, 5]
    assert (tmp_path / "data").stat().st_mode & 0o77 == 0


def test_wild_sums_are_left_out(train, tmp_path):
    def wild(client, request):
        sums = SUM.answer(client, request)
        return sums.but(moments=sums.moments * 1e4) if client.name == "client-00" else sums

    train(tmp_path / "run", *DINOV2, recipe="frozen", tamper=answering(sum_features=wild))
    assert RunFolder(tmp_path / "run").manifest(1).excluded == {"client-00": "its sums are wild"}


def test_a_site_sends_sums_only_with_consent_and_of_classes_with_its_least_count(
    consortium, train, digits, tmp_path
):
    few_sevens = [e for e in digits if e.label != "seven"] + [
        e for e in digits if e.label == "seven"
    ][::6]
    consortium.site("chalk", consortium.data("chalk", digits), sums={"send": False})
    consortium.site("scan", consortium.data("scan", few_sevens), least_count=3)
    consortium.site("sign", consortium.data("sign", digits))
    summary = train(tmp_path / "run", *DINOV2, *OVER_SITES, "sites.patience=20", recipe="frozen")
    held, solution = RunFolder(tmp_path / "run").holdings(), summary["solution"]
    assert solution["by_class"]["seven"] == held["sign"].train[2]
    assert solution["withheld"] == held["scan"].train[2] > 0
    assert solution["by_client"].keys() == {"scan", "sign"}
    assert "sums.send" in RunFolder(tmp_path / "run").manifest(1).excluded["chalk"]
    assert "cross_validate" not in consortium.log("chalk")
    assert (consortium.home / "sign/cache/data/features.sqlite").exists()
    assert summary["accuracy"] > 0.5


def test_a_site_refuses_another_backbone_than_its_own():
    blueprint = untrained(settings := resolve(["demo", "frozen"], None, DINOV2)).blueprint
    other = blueprint.model_copy(
        update={"freezing": blueprint.freezing.model_copy(update={"digest": "0"})}
    )
    with pytest.raises(InputError, match="not the coordinator's"):
        Classifier.at_a_site(other, None, CPU, settings.speed)
    assert not blueprint.model_copy(update={"architecture": "/etc/model"}).is_allowed(None)


@pytest.mark.parametrize(
    ("recipe", "changes", "trained"),
    [
        ("fedavg", ["model.trains=head"], r"head\."),
        ("tuned", ["model.trains=blocks", "model.blocks=1"], r"head\.|.*(layer\.11|layernorm)\."),
        ("flick", ["model.trains=lora", "flick.retrieve=false"], r"head\.|.*lora_"),
        (
            "tuned private",
            ["model.trains=blocks", *RESNET_BLOCK, "rounds=1", "frozen.enabled=false"],
            r"fc\.|layer4\.1\.",
        ),
    ],
)
def test_training_on_moves_and_sends_only_its_part(train, tmp_path, recipe, changes, trained):
    train(out := tmp_path / "run", *ON_TUNED, *changes, recipe=recipe)
    folder, model = RunFolder(out), load_model(out, CPU)
    start, whole = untrained(folder.settings()).whole(), model.whole()
    assert whole.keys() == safetensors.torch.load(weights_of(out)).keys()
    moved = {name for name in whole if not whole[name].equal(start[name])}
    assert moved <= model.weights().keys() == {name for name in whole if re.match(trained, name)}
    assert len(moved) > len(model.weights()) / 3
    last, size = folder.manifests()[-1], sum(each.nbytes for each in model.weights().values())
    assert size < last.bytes_up / len(last.cohort) < 2.1 * size + 2000  # SCAFFOLD sends two
    assert ("solution" in folder.manifest(1).details) == ("private" not in recipe)


def test_what_cannot_be_frozen_is_refused_with_the_reason():
    for presets, changes, reason in [
        ("demo tuned", ["model.trains=lora"], "this network has none"),
        ("images frozen", ["privacy.captions_epsilon=1"], "only privacy.weights_epsilon covers"),
        ("images frozen robust", [], "cannot screen"),
        ("images frozen flick", [], "flick would never run"),
        ("images gpt-fl", ["model.trains=head"], "would replace the warm start"),
    ]:
        with pytest.raises(InputError, match=reason):
            resolve(presets.split(), None, changes)
    assert resolve(["images", "best"], None, ["model.name=small-cnn"]).method == "best"
    assert resolve(["images", "best"]).method == "frozen+best"


def test_best_fills_a_class_that_no_client_holds_and_says_that_it_cannot_tell(
    train, digits, others, tmp_path
):
    lacking = table([e for e in digits[::2] if e.label != "seven"], tmp_path / "train.parquet")
    data = [f"data.train={lacking}", f"data.test={table(digits[1::2], tmp_path / 'test.parquet')}"]
    gallery = f"generator.gallery={table(others, tmp_path / 'gallery.parquet')}"
    summary = train(tmp_path / "run", *LEAN, *data, gallery, "warm_start.images=60", recipe="best")
    assert summary["by_class"]["seven"]["recall"] > 0.5
    assert summary["zero_shot_recall"].keys() == {"seven"}
    # The head without a client keeps the synthetic sums, or it would find no seven.
    gains = [own["overall"] for own in summary["solution"]["partners"].values()]
    assert max(own["without"] for own in gains) > 2 / 3
    assert {own["together"] for own in gains} == {summary["accuracy"]}
    assert "It cannot tell for seven" in (tmp_path / "run/report.html").read_text()


def test_best_leaves_out_a_useless_gallery(solved, train, others, tmp_path):
    labels = np.random.default_rng(0).permutation([e.label for e in others]).tolist()
    mixed = [replace(e, label=label) for e, label in zip(others, labels, strict=True)]
    gallery = f"generator.gallery={table(mixed, tmp_path / 'gallery.parquet')}"
    summary = train(tmp_path / "run", *LEAN, gallery, "clients.partition=natural", recipe="best")
    assert summary["synthetic"]["finding"] == "useless"
    torch.testing.assert_close(head(tmp_path / "run"), head(solved))


def test_where_real_images_abound_best_loads_no_generator(train, tmp_path, monkeypatch):
    monkeypatch.setattr("fedfill.methods.best.filling.ENOUGH", 5)
    monkeypatch.setattr("fedfill.methods.best.weighing.ENOUGH", 5)
    summary = train(tmp_path / "run", *LEAN, f"generator.model={tmp_path}/none", recipe="best")
    assert (summary["synthetic"]["finding"], summary["images_generated"]) == ("not needed", 0)


def test_best_undoes_training_that_brings_no_gain(solved, train, tmp_path, monkeypatch):
    changes = [*ON_TUNED, "generator.model=null", "clients.partition=natural", "rounds=9"]
    summary = train(tmp_path / "few", *changes, recipe="best")
    assert summary["rounds"] == 1
    assert summary["training_on"].startswith("The backbone was not trained on")
    assert "would do most for" in (tmp_path / "few/report.html").read_text()

    monkeypatch.setattr(training_on, "why_not", lambda run: None)
    harmful = ["training.learning_rate=1", "stopping.patience=1", "history.enabled=true"]
    summary = train(tmp_path / "run", *changes, *harmful, recipe="best")
    assert (summary["rounds"], summary["model_round"]) == (2, 1)
    torch.testing.assert_close(head(tmp_path / "run"), head(solved))


@pytest.mark.parametrize("recipe", ["best", "best secure"])
def test_best_serves_only_solved_heads_while_it_trains_on(recipe, train, tmp_path, monkeypatch):
    monkeypatch.setattr(training_on, "why_not", lambda run: None)
    monkeypatch.setattr(training_on, "stopping", lambda run: run.settings.stopping)
    monkeypatch.setattr(training_on, "in_words", lambda run: "")
    changes = [*ON_TUNED, "generator.model=null", "clients.partition=natural", "rounds=3"]
    summary = train(out := tmp_path / "run", *changes, "training.learning_rate=0.03", recipe=recipe)
    first, second, _ = summary["accuracy_by_round"]
    model, run = load_model(out, CPU), load(RunFolder(out).settings())
    assert first == second
    assert not run.classifier.backbone.is_as_published(model.network)
    sums = reduce(add, (sums_of(model, own.train) for own in run.data.clients.values()))
    solved = Discriminant.of(sums).head(*map(summary["solution"].get, ("shrinkage", "temperature")))
    torch.testing.assert_close(model.linear_head(), solved, atol=1e-2, rtol=1e-2)


def test_a_small_loss_does_not_cost_the_classes_that_no_client_holds():
    labels = torch.arange(300) % 3
    drawn = Sums.of(9 * torch.eye(3)[labels] + torch.randn(300, 3), labels, 3)
    trials = Trials.none(SYNTHETIC + 1, 3)
    trials.seen[:2], trials.right[..., :2] = 1000, 970
    trials.right[REAL, REAL, :2] = 990
    assert _judged(trials, drawn, {"c": 0}).finding == "cannot tell"
    assert _judged(trials, drawn, {"c": 50}).finding == "hurt"


def test_each_scheduled_run_solves_anew_on_the_data_of_its_day(
    prefect_api, small, digits, tmp_path
):
    out, data = tmp_path / "run", table(digits[::2], tmp_path / "growing.parquet")
    own = [*DINOV2[:2], f"data.train={data}", "clients.partition=natural"]
    served = Service(out, ["frozen"], [*small, *own, "data.validation_fraction=0.3"])
    assert served.run().name == "Promoted"
    torch.testing.assert_close(head(out / "promoted"), head(out / "model"))

    table(digits, data)
    assert served.run().is_completed()
    first, second = (m.details["solution"]["by_class"] for m in RunFolder(out).manifests())
    assert all(second[name] > first[name] for name in first)
