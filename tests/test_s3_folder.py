"""A run folder on S3 does all that a local one does."""

import gc
import json
import threading
import weakref
from contextvars import Context, ContextVar

import dvc.api
import pytest
from werkzeug import Response

from fedfill import InputError, Pool
from fedfill.base import incidents
from fedfill.runs.run_folder import RunFolder
from fedfill.storage import lease
from fedfill.storage import s3 as connection
from fedfill.storage.lock import sole_writer
from fedfill.storage.store import Store
from infra.parts import free_port
from tests.helpers import git, weights_of


def test_it_resumes_forks_purges_pushes_and_can_be_copied_down(s3, train, fedfill, tmp_path):
    out, real = "s3://pools/run", ["prompts.writer=transformers", "flick.retrieval_threshold=1"]
    train(out, *real, "rounds=1")
    git("init", "--bare", "origin.git", cwd=tmp_path)
    train(out, *real, f"history.remote={tmp_path / 'remote'}", f"history.git={tmp_path}/origin.git")
    folder, pool = RunFolder(out), Pool(out)
    model = folder.read("model/model.safetensors")
    assert pool.versions()["tag"].tolist() == ["round-1", "round-2"]
    assert dvc.api.read("model/model.safetensors", f"{tmp_path}/origin.git", mode="rb") == model
    assert fedfill("fork", out, "--round", 1, "--out", tmp_path / "fork")[0] == 0
    assert weights_of(tmp_path / "fork") == model
    with pytest.raises(InputError, match="seed was 0"):
        train(out, *real, "seed=1", set_aside=True)

    captions = json.loads(folder.read("rounds/0001/prompts.json"))["captions"]
    client = captions[0]["client"]
    trace = f'"client": "{client}",\n   "text"'.encode()
    assert sum(trace in folder.read(key) for key in folder.files()) >= 2  # and in the history
    assert pool.purge(client).images
    assert not any(trace in folder.read(key) for key in folder.files())

    s3.files.get("pools/run", str(copy := tmp_path / "copy"), recursive=True)
    assert Pool(copy).images().equals(pool.images())
    assert Pool(copy).versions()["tag"].tolist() == ["round-1", "round-2"]
    assert (
        dvc.api.read("model/model.safetensors", str(copy / "history"), "main", mode="rb") == model
    )


def test_damage_is_found_and_repaired_there(s3, train, fedfill):
    train(out := "s3://pools/damaged", "model.image_size=8", recipe="fedavg")
    assert fedfill("verify", out)[0] == 0
    files = ["model/model.safetensors", "rounds/0001/manifest.json"]
    model, manifest = keys = [f"pools/damaged/{file}" for file in files]
    whole = s3.files.cat(keys)
    s3.files.pipe(model, whole[model][:-4096] + bytes(4096))
    s3.files.rm(manifest)
    status, output, _ = fedfill("verify", out, "--json")
    assert (status, sorted(each["path"] for each in json.loads(output)["faults"])) == (2, files)
    assert fedfill("verify", out, "--repair")[0] == 0
    assert s3.files.cat(keys) == whole
    assert fedfill("verify", out)[0] == 0


def test_one_writer_at_a_time_and_a_dead_one_is_replaced(s3, monkeypatch):
    folder = RunFolder("s3://pools/locked")
    with sole_writer(folder) as confirm:
        with pytest.raises(InputError, match="Another run is writing"), sole_writer(folder):
            pass
        confirm()
    assert folder.files() == []

    monkeypatch.setattr(lease, "STALE_SECONDS", 0)  # as if the holder had been silent that long
    with sole_writer(folder) as first, sole_writer(folder) as second:
        second()
        with pytest.raises(InputError, match="lost its lock"):
            first()
    assert [folder.create("once", each) for each in (b"mine", b"yours")] == [True, False]


def test_a_dead_writers_last_renewal_may_arrive_late(s3, monkeypatch):
    monkeypatch.setattr(lease, "STALE_SECONDS", 2)
    folder = RunFolder("s3://pools/late")
    folder.write(".lock/000001", b"dead 18")
    threading.Timer(0.7, folder.write, [".lock/000001", b"dead 19"]).start()
    with sole_writer(folder) as confirm:
        confirm()
    assert "taken over" in incidents.collect()[-1]


def test_a_restart_is_sat_out_and_named_and_costs_no_site_its_time(s3):
    folder = Store("s3://pools/restarted", connection.S3())
    folder.write("before", b"kept")
    s3.server.kill()
    threading.Timer(2, s3.server.start).start()
    started = folder.clock()
    assert folder.read("before") == b"kept"
    assert folder.clock() - started < 1 < folder.s3.seconds_down
    assert "S3 did not answer for" in incidents.collect()[-1]


def test_a_wrong_address_or_key_is_named(s3, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_CONTACT_SECONDS", 0)
    nowhere = connection.S3(endpoint_url=f"http://127.0.0.1:{free_port()}")
    with pytest.raises(InputError, match="AWS_ENDPOINT_URL"):
        Store("s3://pools/run", nowhere).names()
    with pytest.raises(InputError, match="AWS_ACCESS_KEY_ID"):
        Store("s3://pools/run", connection.S3(key="wrong", secret="wrong")).names()
    with pytest.raises(InputError, match="s3://BUCKET/FOLDER"):
        RunFolder.at("s3://pools")


def test_a_connection_keeps_nothing_of_the_flow_that_opened_it(s3):
    def in_a_flow():
        ContextVar("run").set(held := threading.Event())
        assert fresh.request(fresh.get, "pools/ready", most_bytes=None) == b"yes"
        return weakref.ref(held)

    fresh = connection.S3(skip_instance_cache=True)
    held = Context().run(in_a_flow)
    gc.collect()
    assert held() is None


def test_a_folder_made_in_amazons_console_is_no_file(httpserver):
    keys = ["run/", "run/a.json", "run/made/", "run/made/b.json", "run/unused/"]

    def listing(request):
        prefix, is_shallow = request.args.get("prefix", ""), request.args.get("delimiter")
        below = [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]
        folders = {key.partition("/")[0] for key in below if is_shallow and "/" in key}
        files = [key for key in below if not (is_shallow and "/" in key)]
        rows = [f"<Contents><Key>{prefix}{k}</Key><Size>0</Size></Contents>" for k in files]
        rows += [f"<CommonPrefixes><Prefix>{prefix}{k}/</Prefix></CommonPrefixes>" for k in folders]
        return Response(f"<ListBucketResult>{''.join(rows)}</ListBucketResult>")

    httpserver.expect_request("/bucket").respond_with_handler(listing)
    store = Store(
        "s3://bucket/run", connection.S3(key="a", secret="b", endpoint_url=httpserver.url_for("/"))
    )
    assert store.names() == ["a.json", "made", "unused"]
    assert store.files() == ["a.json", "made/b.json"]
    assert (store / "unused").names() == store.files("unused") == []


def test_a_key_file_with_windows_line_endings_is_named(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret\r")
    with pytest.raises(InputError, match=r"AWS_SECRET_ACCESS_KEY .* Windows line endings"):
        connection.S3()
