"""Whole runs through the real flow."""

import gc
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

from fedfill.data.parquet import write_parquet
from fedfill.engine.payload import Payload
from fedfill.methods.fedavg import client as fedavg
from fedfill.methods.flick.client import TRAIN
from fedfill.methods.flick.records import Decided
from fedfill.modalities.image.decoding import decode
from fedfill.modalities.registry import IMAGE
from fedfill.runs.pool.generation import Generated, Script
from fedfill.runs.pool.ledger import Ledger
from fedfill.runs.run_folder import PROMPTS_FILE, RunFolder
from tests.conftest import few_digits
from tests.helpers import answering, weights_of, write_folders


def test_a_run_folder_holds_what_it_promises(flick_run):
    summary = json.loads((flick_run / "summary.json").read_text())
    pool = pd.read_parquet(flick_run / "pool")
    assert summary["rounds"] == len(summary["accuracy_by_round"]) == 3
    assert summary["accuracy"] == summary["accuracy_by_round"][-1]
    assert summary["images_generated"] == len(pool) == pool["id"].nunique() > 0
    assert {"id", "image", "label", "prompt", "seed", "round"} <= set(pool.columns)
    assert decode(pool["image"][0]["bytes"]).size == (32, 32)
    assert summary["prompts_by_model"] >= 4 * summary["prompts_by_template"]
    assert not list(flick_run.rglob("scratch"))


def test_images_that_leave_the_pool_stay_in_its_files(train, tmp_path):
    train(tmp_path, "rounds=3", "flick.retrieval_threshold=1", "clients.per_round=8")
    folder = RunFolder(tmp_path)
    dropped = {each for manifest in folder.manifests() for each in manifest.pool.dropped}
    stored = set(pd.read_parquet(tmp_path / "pool")["id"])
    assert dropped
    assert stored - dropped == {member.id for member in Ledger().advance(folder, 3).pool()}


def test_clients_train_on_what_they_received_and_never_get_an_image_twice(
    train, tmp_path, monkeypatch
):
    counts, captioned = {}, []

    def counting(client, request):
        reply = TRAIN.answer(client, request)
        counts[client.round, client.name] = reply.count - len(client.data.train)
        return reply

    def watch(run):
        answering(train=counting)(run)
        kind = type(run.backends.captioner)

        def noting(captioner, images, caption=kind.caption):
            captioned.extend(images)
            return caption(captioner, images)

        monkeypatch.setattr(kind, "caption", noting)

    summary = train(tmp_path, "rounds=4", tamper=watch)
    received = {}
    for number in range(1, 5):
        for (round_number, client), extra in counts.items():
            assert round_number != number or extra == len(received.get(client, []))
        for client, ids in RunFolder(tmp_path).manifest(number).pool.delivered.items():
            received.setdefault(client, []).extend(ids)
    assert summary["images_reused"] > 0
    assert max(counts.values()) > 0
    assert all(len(ids) == len(set(ids)) for ids in received.values())
    pool = pd.read_parquet(tmp_path / "pool")
    synthetic = {decode(image["bytes"]).tobytes() for image in pool["image"]}
    assert captioned
    assert synthetic.isdisjoint(image.tobytes() for image in captioned)


def test_when_nobody_is_weak_nothing_is_written_drawn_or_sent(train, tmp_path):
    train(tmp_path, "flick.accuracy_threshold=0", "prompts.writer=transformers")
    first, second = (Generated.of(RunFolder(tmp_path), number) for number in (1, 2))
    assert first.writing.requests > 0
    manifest = RunFolder(tmp_path).manifest(2)
    weak, delivered = Decided(**manifest.details).decision.weak, manifest.pool.delivered
    assert (weak, delivered, second.writing.requests) == ({}, {}, 0)
    assert second.supply.ordered == first.supply.ordered


@pytest.mark.parametrize("base", ["fedavg", "tuned"])
def test_without_compensation_and_fine_tuning_flick_is_its_base(train, tmp_path, base):
    train(tmp_path / "base", recipe=base)
    off = ["flick.compensate=false", "flick.fine_tune=false"]
    train(tmp_path / "off", *off, recipe=f"{base} flick")
    train(tmp_path / "on", off[0], recipe=f"{base} flick")
    assert (
        weights_of(tmp_path / "base") == weights_of(tmp_path / "off") != weights_of(tmp_path / "on")
    )


def test_workers_and_subflows_change_no_byte_but_the_seed_does(train, tmp_path, flick_run):
    train(tmp_path / "one", "rounds=3", "workers=1", "prompts.writer=transformers")
    train(tmp_path / "other", "rounds=3", "seed=1", "prompts.writer=transformers")
    assert weights_of(flick_run) == weights_of(tmp_path / "one") != weights_of(tmp_path / "other")


def test_bad_updates_are_named_and_a_round_of_them_is_skipped(train, tmp_path):
    def faulty(client, request):
        reply = TRAIN.answer(client, request)
        if client.round == 2 or client.name == "client-00":
            reply.weights["head.bias"][0] = torch.nan
        return reply

    tamper = answering(train=faulty)
    train(tmp_path, "rounds=1", "clients.per_round=8", tamper=tamper)
    good = weights_of(tmp_path)
    summary = train(tmp_path, "clients.per_round=8", tamper=tamper)
    first, second = RunFolder(tmp_path).manifests()
    assert first.excluded == {"client-00": "head.bias holds NaN or infinity"}
    assert (second.skipped, summary["rounds_skipped"]) == (True, [2])
    assert weights_of(tmp_path) == good
    assert all(tensor.isfinite().all() for tensor in safetensors.torch.load(good).values())


def test_clients_with_no_one_and_five_images(train, tmp_path, digits):
    # The first site's only image is one that the stable hash holds back for validation.
    from fedfill.data.classes import ClassMap
    from fedfill.data.decoding import decode_entries
    from fedfill.modalities.image.medium import Images

    data = decode_entries("", digits, ClassMap(names=("zero", "one", "seven")), Images(8), False)
    held = data.held_out(0.1, "validation")
    sites = {"none": data.entries[held][:1], "one": data.entries[~held][:1],
             "five": data.entries[~held][1:6]}  # fmt: skip
    entries = [replace(entry, domain=site) for site, own in sites.items() for entry in own]
    root = write_folders(tmp_path / "sites", entries, domains=True)
    test = write_folders(tmp_path / "test", data.entries[~held][6:12])
    sources = [f"data.train={root}", f"data.test={test}", "clients.partition=natural"]
    sources += ["data.upper_folders=sites"]
    train(tmp_path / "run", *sources)
    manifest = RunFolder(tmp_path / "run").manifest(1)
    assert (manifest.excluded, manifest.skipped) == ({"none": "no images"}, False)
    assert set(manifest.pool.delivered) == {"one", "five"}


def test_nothing_accumulates_over_fifty_rounds(train, tmp_path):
    live = {}

    def counting(client, request):
        if client.round in (10, 50):
            gc.collect()
            live[client.round] = sum(
                issubclass(type(o), torch.Tensor | Payload) for o in gc.get_objects()
            )
        return fedavg.train(client, request)

    train(tmp_path, "rounds=50", "workers=1", recipe="tuned", tamper=answering(train=counting))
    assert live[50] <= live[10]


@pytest.mark.parametrize(
    ("ink", "paper", "paper_rgb"),
    [("purple", "cyan", (110, 230, 240)), ("pink", "blue", (25, 50, 190))],
)
def test_the_clients_colours_reach_captions_prompts_and_pictures(
    train, tmp_path, ink, paper, paper_rgb
):
    inks = {"purple": "#6e1e96", "pink": "#faaac8"}
    colours = (inks[ink], "#{:02x}{:02x}{:02x}".format(*paper_rgb))
    entries = few_digits(**dict.fromkeys(("chalk", "notepad", "sign", "scan"), colours))
    write_parquet(entries, tmp_path / "recoloured.parquet", IMAGE)
    real = ["prompts.writer=transformers", "generator.steps=10", "rounds=1"]
    train(tmp_path / "run", f"data.train={tmp_path / 'recoloured.parquet'}", *real)

    script = RunFolder(tmp_path / "run").round(1).load(PROMPTS_FILE, Script)
    for texts in (script.captions, script.prompts):
        assert np.mean([ink in each.text and paper in each.text for each in texts]) >= 0.8
    pictures = pd.read_parquet(tmp_path / "run/pool")["image"]
    corners = np.array([decode(image["bytes"]).getpixel((1, 1)) for image in pictures])
    assert np.abs(np.median(corners, axis=0) - paper_rgb).max() < 30
