"""Runs across real sites: the same result as a simulation, and nothing private on the way."""

import hashlib
import io
import json
import os
import threading
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import PngImagePlugin

from fedfill import InputError, Pool
from fedfill.apps.site.policy import Policy
from fedfill.modalities.image.decoding import decode
from fedfill.runs.run_folder import RunFolder
from fedfill.settings.layers import layered
from fedfill.storage.s3 import S3
from fedfill.storage.store import Store
from fedfill.synthesis.captioner import TransformersCaptioner
from infra.keys import EXCHANGE, QUEUE
from tests.consortium import OVER_SITES, open_policy
from tests.helpers import SITES, as_options, weights_of

MARKER = "Zq7patient"


def test_sites_and_a_worker_end_with_the_bytes_of_the_simulation(
    consortium, train, fedfill, small, tmp_path, monkeypatch
):
    split = ["clients.count=4", "clients.within_domains=false", "clients.per_round=3", "rounds=3"]
    split += ["data.validation_fraction=0.3", "flick.retrieval_threshold=1"]
    split += ["warm_start.guarded=false", "rehearsal.client_images=10"]
    train = partial(train, recipe="best flick")  # every operation that a site has
    simulated = train(tmp_path / "simulated", *split)
    options = as_options([*small, *split])
    assert fedfill("site-data", tmp_path / "split", "--preset", "demo", *options)[0] == 0

    loads, load = [], TransformersCaptioner.__init__
    monkeypatch.setattr(TransformersCaptioner, "__init__", lambda *a: loads.append(1) or load(*a))
    for data in (tmp_path / "split/sites").iterdir():
        consortium.site(data.name, data)
    written = layered(Policy, tmp_path / "split/site.yaml", [])
    assert (written.split, written.least_count) == (open_policy().split, 1)
    consortium.worker("gpu")
    real = [f"generator.queue=s3://{QUEUE}", f"data.test={tmp_path / 'split/test.parquet'}"]
    summary = train(out := "s3://fedfill/runs/same", *split, *OVER_SITES, *real, "data.train=null")

    assert RunFolder(out).read("model/model.safetensors") == weights_of(tmp_path / "simulated")
    assert summary["accuracy_by_round"] == simulated["accuracy_by_round"]
    assert summary["validation_accuracy"] == simulated["validation_accuracy"]
    assert summary["images_generated"] == simulated["images_generated"] > 0
    assert len(loads) == 4
    assert [each.incidents for each in RunFolder(out).manifests()] == [[], [], []]


def test_flicks_traffic_is_counted_in_full_and_no_site_gets_its_own_weights_back(
    consortium, train, digits, tmp_path, monkeypatch, always_weak
):
    run, at_site, read, write = tmp_path / "run", threading.local(), Store.read, Store.write
    crossed, offered, trained = defaultdict(list), [], []

    def reading(store, key, *limit):
        at_site.request = read(store, key, *limit)  # the last that it reads before it responds
        return at_site.request

    def writing(store, key, content):
        if EXCHANGE in store.url and key.endswith(".safetensors"):
            (crossed[at_site.round, "up"] if "answers/" in key else offered).append(content)
        return write(store, key, content)

    def watching(respond, call, request):
        over = (run / f"rounds/{call.round:04}/manifest.json").exists()
        at_site.round = None if over or call.operation == "join" else call.round
        crossed[at_site.round, "down"].append(at_site.request)
        reply = respond(call, request)
        if call.operation == "train":
            trained.append(reply.tensors["weights/head.weight"].numpy().tobytes())
        return reply

    monkeypatch.setattr(Store, "read", reading)
    monkeypatch.setattr(Store, "write", writing)
    for name in SITES[:2]:
        consortium.site(name, consortium.data(name, digits), watching)
    train(run, *OVER_SITES, "clients.per_round=2", "history.enabled=false")

    for manifest in RunFolder(run).manifests():
        for way, counted in (("down", manifest.bytes_down), ("up", manifest.bytes_up)):
            messages = crossed[manifest.round, way]
            headers = sum(8 + int.from_bytes(each[:8], "little") for each in messages)
            assert len(messages) == 2 * len(["train", "summarise", "compensate", "validate"])
            assert 0 < sum(map(len, messages)) - counted < headers
    assert len(trained) == 4
    assert all(any(own in reply for reply in crossed[1, "up"]) for own in trained[:2])
    assert not any(own in request for own in trained for request in offered)


def test_a_coordinator_without_data_scores_by_the_sites_counts(consortium, train, digits, tmp_path):
    for name in SITES[:2]:
        consortium.site(name, consortium.data(name, digits))
    summary = train(tmp_path / "run", *OVER_SITES, "clients.per_round=2", recipe="tuned")
    last = RunFolder(tmp_path / "run").manifest(2)
    right, seen = np.sum(list(last.validation.values()), axis=0)
    assert (summary["scored_on"], summary["count"]) == ("validation", seen)
    assert summary["accuracy"] == summary["accuracy_by_round"][-1] == right / seen
    assert list(summary["by_domain"]) == list(last.validation) == list(SITES[:2])
    assert "what the clients hold back" in (tmp_path / "run/report.html").read_text()


def test_no_image_or_file_name_reaches_s3_or_prefect(
    consortium, train, digits, tmp_path, monkeypatch, s3, caplog
):
    secrets = [MARKER.encode()]
    for index, entry in enumerate(each for each in digits if each.domain in SITES[:3]):
        folder = tmp_path / "data" / entry.domain / f"{MARKER}-{index % 12}" / entry.label
        folder.mkdir(parents=True, exist_ok=True)
        (tags := PngImagePlugin.PngInfo()).add_text("Patient", MARKER)
        (image := decode(entry.content)).save(file := io.BytesIO(), "PNG", pnginfo=tags)
        (folder / f"{MARKER}-{index}.png").write_bytes(file.getvalue())
        secrets += [file.getvalue()[-200:], image.tobytes()]
    (folder / f"{MARKER}-broken.png").touch()  # so that one site has an error that names a file

    # Calls are deleted once answered, so keep all that anyone ever put there.
    ever, request = [], S3.request

    def recording(self, action, path, **options):
        ever.append(path.encode() + options.get("data", b""))
        return request(self, action, path, **options)

    monkeypatch.setattr(S3, "request", recording)
    for name in SITES[:3]:
        consortium.site(name, tmp_path / "data" / name)
    out = "s3://fedfill/runs/markers"
    train(out, *OVER_SITES, "clients.per_round=2", "subflows=true")

    assert f"{MARKER}-broken.png" in caplog.text
    assert "cannot read its data" in " ".join(RunFolder(out).manifest(1).incidents)
    on_s3 = b"".join(ever + [s3.files.cat_file(path) for path in s3.files.find("fedfill/runs")])
    files = Path(os.environ["PREFECT_HOME"]).glob("prefect.db*")
    at_prefect = b"".join(file.read_bytes() for file in files)
    caption = json.loads(RunFolder(out).read("rounds/0001/prompts.json"))["captions"][0]["text"]
    assert caption.encode() in on_s3
    assert b"cannot read its data" in at_prefect
    assert caption.encode() not in at_prefect
    assert [each for each in secrets if each in on_s3 or each in at_prefect] == []

    # The site's log accounts for every reply, and the exchange keeps none.
    replies = [each for each in ever if b"/chalk/answers/" in each and b'{"__metadata__' in each]
    assert replies
    for each in replies:
        content = each.partition(b".safetensors")[2]
        assert hashlib.sha256(content).hexdigest() in consortium.log("chalk")
    assert caption in consortium.log("chalk")
    assert not [path for path in s3.files.find(EXCHANGE) if "/answers/" in path]
    assert set(Pool(out).images(client="chalk")["label"])


@pytest.mark.parametrize(
    ("party", "folder", "may_read"),
    [
        ("site-scan", f"{EXCHANGE}/sites/sign", False),
        ("site-scan", f"{EXCHANGE}/sites/scan2", False),
        ("site-scan", f"{EXCHANGE}/shared", True),
        ("site-scan", "fedfill/runs/private", False),
        ("site-scan", QUEUE, False),
        ("worker", f"{EXCHANGE}/sites/sign", False),
    ],
)
def test_keys_reach_no_further_than_they_must(consortium, party, folder, may_read):
    consortium.store("coordinator", folder).write("file", b"content")
    store = consortium.store(party, folder)
    refused = [lambda: store.write("file", b"other"), lambda: store.discard("file")]
    if may_read:
        assert store.read("file") == b"content"
    else:
        refused += [lambda: store.read("file"), store.names]
    for attempt in refused:
        with pytest.raises(InputError, match="S3 refused"):
            attempt()


def test_check_lists_the_sites_and_what_they_must_agree_to(consortium, fedfill, digits, httpserver):
    consortium.site("scan", consortium.data("scan", digits))
    options = as_options(
        [*OVER_SITES, "prompts.writer=openai", "prompts.base_url=https://api.openai.com/v1"]
    )
    status, out, complaint = fedfill("check", "--preset", "demo", *options)
    assert all(words in out for words in ("scan", "is up", "agreed to api.openai.com"))
    assert (status, "OPENAI_API_KEY" in complaint) == (2, True)
