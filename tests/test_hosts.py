"""Captions and keys go only to hosts that the user's own settings name."""

import json
import os
import shutil
import subprocess

import pytest
import torch
from pytest_httpserver import HTTPServer
from safetensors.torch import load_file

from fedfill.base import hosts
from fedfill.base.model_files import locate
from flows import connection
from tests.helpers import as_options

KEY = "sk-the-users-own"


@pytest.fixture(autouse=True)
def with_a_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr(hosts, "_announced", set())


@pytest.fixture
def endpoint():
    """It writes no usable prompt, so the template stands in."""
    with HTTPServer("127.0.0.1") as server:
        server.expect_request("/v1/models").respond_with_json({"data": []})
        server.expect_request("/v1/chat/completions").respond_with_json({})
        yield server


@pytest.fixture
def flick(prefect_api, fedfill, small):
    def call(command, *assignments, out=()):
        options = as_options([*small, "rounds=1", "prompts.attempts=1", *assignments])
        return fedfill(command, "--preset", "demo", "--preset", "flick", *options, *out)

    return call


def asking(endpoint):
    return "prompts.writer=openai", f"prompts.base_url={endpoint.url_for('/v1')}"


def captions_seen(endpoint):
    bodies = [request.json for request, _ in endpoint.log if request.method == "POST"]
    return [text for b in bodies for text in json.loads(b["messages"][1]["content"])["captions"]]


def command(*arguments, **variables):
    """In a process of its own, as Prefect and S3 read their addresses once."""
    own = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT_API", "AWS_ENDPOINT"))}
    words = ["fedfill", *map(str, arguments)]
    return subprocess.run(words, env=own | variables, capture_output=True, text=True)


@pytest.mark.parametrize("choice", ["prompts.writer=openai", "generator.backend=openai"])
def test_an_exported_key_or_address_names_no_host(flick, endpoint, monkeypatch, tmp_path, choice):
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url_for("/v1"))
    status, _, complaint = flick("run", choice, out=("--out", tmp_path / "run"))
    assert (status, endpoint.log) == (2, [])
    assert f"set {choice.partition('.')[0]}.base_url" in complaint


def test_a_named_host_is_printed_and_gets_filtered_captions_and_no_key(flick, endpoint, tmp_path):
    status, _, printed = flick("run", *asking(endpoint), out=("--out", tmp_path / "plain"))
    assert status == 0
    assert printed.index(f"127.0.0.1:{endpoint.port}") < printed.index("round 1/1")
    assert all(KEY not in str(request.headers) for request, _ in endpoint.log)
    assert any("white" in text for text in captions_seen(endpoint))

    endpoint.clear_log()
    rules = "captions.deny=[white]"
    assert flick("run", *asking(endpoint), rules, out=("--out", tmp_path / "filtered"))[0] == 0
    assert endpoint.log
    assert not any("white" in text for text in captions_seen(endpoint))


def test_best_asks_for_no_caption(prefect_api, fedfill, small, endpoint, tmp_path):
    options = as_options([*small, "rounds=1", "prompts.attempts=1", *asking(endpoint)])
    run = tmp_path / "best"
    assert fedfill("run", "--preset", "demo", "--preset", "best", *options, "--out", run)[0] == 0
    assert any(request.method == "POST" for request, _ in endpoint.log)
    assert captions_seen(endpoint) == []
    assert json.loads((run / "rounds/0001/prompts.json").read_text())["captions"] == []


def test_a_fork_takes_no_address_and_no_key(flick, fedfill, endpoint, monkeypatch, tmp_path):
    monkeypatch.setenv("THEIR_CHOICE", KEY)
    parent, remote = tmp_path / "parent", tmp_path / "their-remote"
    theirs = *asking(endpoint), "prompts.api_key_env=THEIR_CHOICE", f"history.remote={remote}"
    assert flick("run", *theirs, out=("--out", parent))[0] == 0
    assert remote.exists()
    shutil.rmtree(remote)
    endpoint.clear_log()

    fork = "fork", parent, "--round", 1, "--set", "rounds=2", "--out"
    status, _, complaint = fedfill(*fork, tmp_path / "refused")
    assert (status, "prompts.base_url" in complaint, endpoint.log) == (2, True, [])

    assert fedfill(*fork, tmp_path / "fork", *as_options(asking(endpoint)))[0] == 0
    assert endpoint.log
    assert all(KEY not in str(request.headers) for request, _ in endpoint.log)
    assert not remote.exists()
    assert "THEIR_CHOICE" not in (tmp_path / "fork/settings.yaml").read_text()


def test_an_endpoint_on_plain_http_is_refused_unless_it_is_trusted(flick, monkeypatch):
    plain = "prompts.writer=openai", "prompts.base_url=http://llm.invalid/v1"
    status, _, complaint = flick("check", *plain)
    assert (status, "FEDFILL_TRUSTED_HOSTS=llm.invalid" in complaint) == (2, True)

    # Once it is trusted, the run gets as far as the key, which is missing.
    monkeypatch.setenv("FEDFILL_TRUSTED_HOSTS", "other.invalid, LLM.invalid")
    assert "NO_SUCH_KEY is not set" in flick("check", *plain, "prompts.api_key_env=NO_SUCH_KEY")[2]


def test_a_store_on_plain_http_is_refused():
    keys = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    done = command("promotions", "s3://runs/one", AWS_ENDPOINT_URL="http://s3.invalid", **keys)
    assert (done.returncode, "FEDFILL_TRUSTED_HOSTS=s3.invalid" in done.stderr) == (2, True)


def test_a_profiles_server_and_a_proxy_get_nothing(small, endpoint, tmp_path):
    """Were the profile's server used, the proxy would hear of it too."""
    cloud = "https://cloud.invalid/api/accounts/a/workspaces/b"
    (tmp_path / "profiles.toml").write_text(
        f'active = "cloud"\n[profiles.cloud]\nPREFECT_API_URL = "{cloud}"\n'
    )
    proxy = endpoint.url_for("/")
    variables = dict.fromkeys(
        ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy", "ALL_PROXY"), proxy
    )
    variables |= {"PREFECT_HOME": str(tmp_path), "NO_PROXY": "", "no_proxy": ""}
    options = "--preset", "demo", "--preset", "fedavg", *as_options([*small, "rounds=1"])
    options += "--set", "subflows=true"
    done = command("run", *options, "--out", tmp_path / "run", **variables)
    assert (done.returncode, endpoint.log) == (0, []), done.stderr
    assert "FEDFILL_TRUSTED_HOSTS=cloud.invalid" in done.stderr
    assert "A temporary Prefect server: http://127.0.0.1:" in done.stderr


def test_prefect_cloud_needs_trust_even_where_the_variable_names_it(monkeypatch):
    for url, doubted in (("https://api.prefect.cloud/api", True), ("https://ours.invalid", False)):
        monkeypatch.setenv("PREFECT_API_URL", url)
        assert bool(connection.doubt_about(url)) == doubted


def test_pickled_weights_are_refused(flick, tmp_path):
    import timm
    from timm.models._hub import save_for_hf

    captioner = shutil.copytree(locate("pocket:captioner"), tmp_path / "captioner")
    torch.save(load_file(captioner / "model.safetensors"), captioner / "pytorch_model.bin")
    (captioner / "model.safetensors").unlink()
    save_for_hf(timm.create_model("test_resnet"), tmp_path / "network", safe_serialization=False)
    for setting in (f"captioner.model={captioner}", f"model.name=local-dir:{tmp_path}/network"):
        status, _, complaint = flick("check", setting)
        assert (status, "only as a pickle" in complaint) == (2, True), complaint
