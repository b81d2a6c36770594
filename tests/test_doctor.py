"""`fedfill doctor` passes what works, and names what does not, with the cure."""

import re
import socket
import threading

import pytest
import torch

from fedfill.apps.doctor import device
from fedfill.apps.doctor.findings import Check
from fedfill.settings.speed import SpeedSettings
from fedfill.storage.s3 import S3
from infra.keys import EXCHANGE
from tests.helpers import as_options, snapshot
from tests.test_prompts import CHAT_ROUTE, chat_requests, completion
from tests.test_speed import CUDA

MODELS = {"Device": "works", "Training": "works", "Captioning": "works", "Diffusion": "works"}


@pytest.fixture
def doctor(fedfill, tmp_path, monkeypatch):
    """Its exit status, its verdicts by subject, and all that it said."""
    monkeypatch.chdir(tmp_path)

    def call(*options):
        status, said, _ = fedfill("doctor", *options)
        lines = re.findall(r"^(works|note|FAILS|skipped) +(.{18})", said, re.MULTILINE)
        return status, {subject.strip(): verdict for verdict, subject in lines}, said

    return call


@pytest.fixture
def only_services(monkeypatch, prefect_api):
    monkeypatch.setattr(device, "device_checks", lambda *_, **__: [])


def chatting_at(httpserver):
    url = httpserver.url_for("/v1")
    return as_options(["prompts.writer=openai", "prompts.model=any", f"prompts.base_url={url}"])


def test_a_sound_machine_passes_and_is_left_as_it_was(
    doctor, prefect_api, s3, httpserver, tmp_path
):
    httpserver.expect_request("/v1/models").respond_with_json({"data": []})
    httpserver.expect_request(CHAT_ROUTE).respond_with_json(completion("OK"))
    before = s3.files.find("pools")
    options = ["--preset", "demo", "--set", "device=cpu", "--out", "s3://pools/run"]
    status, found, said = doctor(*options, *chatting_at(httpserver))
    assert found.pop("Cache") in ("works", "note")  # this disk may be nearly full
    services = dict.fromkeys(["History", "--out", "Prompts endpoint", "Prefect"], "works")
    assert (status, found) == (0, MODELS | services), said
    assert [each["messages"][-1]["content"] for each in chat_requests(httpserver)] == ["Say OK."]
    assert (s3.files.find("pools"), list(tmp_path.iterdir())) == (before, [])


@CUDA
def test_a_gpu_agrees_with_the_cpu():
    found = [each.run() for each in device.device_checks("cuda", SpeedSettings(), draws=True)]
    assert [each for each in found if each.verdict != "works"] == []


def test_each_fault_is_named_and_stops_no_other_check(
    doctor, only_services, httpserver, tmp_path, monkeypatch
):
    httpserver.expect_request(re.compile("/v1/.*")).respond_with_json({"error": {}}, 401)
    (tmp_path / "taken").write_text("a file")
    monkeypatch.setenv("FEDFILL_CACHE_GB", "plenty")
    status, found, said = doctor("--preset", "demo", "--out", "taken/run", *chatting_at(httpserver))
    failing = dict.fromkeys(["Cache", "--out", "Prompts endpoint"], "FAILS")
    assert (status, found) == (1, failing | {"History": "works", "Prefect": "works"}), said
    assert "FEDFILL_CACHE_GB is plenty" in said
    assert said.endswith("3 of 5 checks failed.\n")


def test_a_prefect_server_that_is_down_fails_at_once(doctor, only_services, monkeypatch):
    from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "PREFECT_API_URL", url := f"http://127.0.0.1:{deaf.getsockname()[1]}/api"
        )
        with temporary_settings({PREFECT_API_URL: url, PREFECT_CLIENT_MAX_RETRIES: 9}):
            status, found, said = doctor()
    assert (status, found["Prefect"]) == (1, "FAILS")
    assert f"{url} does not answer" in said


def test_a_site_learns_whether_its_keys_open_its_mailbox(
    doctor, only_services, s3, tmp_path, monkeypatch
):
    key, secret = s3.keys["site-chalk"].values()
    monkeypatch.setattr(
        "fedfill.storage.store.default_s3", lambda: S3(key=key, secret=secret, endpoint_url=s3.url)
    )
    monkeypatch.setenv("FEDFILL_EXCHANGE", f"s3://{EXCHANGE}")
    own, other = (doctor("--name", name) for name in ("chalk", "scan"))
    assert (own[0], own[1]["Exchange"], "Prefect" in own[1]) == (0, "works", False), own[2]
    assert (other[0], other[1]["Exchange"]) == (1, "FAILS"), other[2]
    assert ([n for n in s3.files.find(EXCHANGE) if "doctor" in n], snapshot(tmp_path)) == ([], {})


def test_a_site_takes_none_of_a_coordinators_options(fedfill):
    status, _, complaint = fedfill("doctor", "--name", "chalk", "--preset", "demo")
    assert (status, "takes no --params, --preset or --out" in complaint) == (2, True)


def test_a_missing_gpu_fails_and_its_models_are_skipped(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    missing, models = (each.run() for each in device.device_checks("cuda", SpeedSettings(), True))
    assert (missing.verdict, models.verdict) == ("fails", "skipped")
    assert "PyTorch finds none" in missing.text


def test_a_device_that_runs_but_learns_nothing_fails(monkeypatch):
    monkeypatch.setattr("fedfill.training.descent.Descent.step", lambda descent: None)
    _, training, *_ = device.device_checks("cpu", SpeedSettings(), draws=False)
    found = training.run()
    assert (found.verdict, "learnt only" in found.text) == ("fails", True)


def test_a_service_that_hangs_is_left_behind():
    released = threading.Event()
    found = Check("Store", released.wait, "Check the server.", seconds=0.01).run()
    released.set()
    assert (found.verdict, found.text) == ("fails", "No answer in 0.01 s. Check the server.")
