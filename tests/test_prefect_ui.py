"""`fedfill serve` as an operator meets it: the Prefect UI, in real Chromium."""

import io
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from prefect.client.base import PrefectHttpxSyncClient

from fedfill.apps.schedule import promotion
from fedfill.runs.run_folder import RunFolder
from fedfill.runs.stints import read_stints
from flows.oversight import tag_of
from flows.serving import run_next
from tests.conftest import eventually
from tests.helpers import as_options, program
from tests.service import Service

expect.set_options(timeout=90_000)


class Operator:
    def __init__(self, api_url, page, folder):
        self.api = PrefectHttpxSyncClient(base_url=api_url, timeout=60, raise_on_all_errors=False)
        self.page, self.folder = page, folder
        self._ui = f"{api_url.removesuffix('/api')}/v2"
        by_name = f"/deployments/name/fedfill train/{folder.name}"
        self.deployment = eventually(lambda: self.api.get(by_name).json().get("id"))

    def visit(self, path):
        self.page.goto(f"{self._ui}/{path}")

    def start(self, rounds, quorum=None):
        self.visit(f"deployments/deployment/{self.deployment}/run")
        field = self.page.get_by_role("spinbutton", name="Rounds", exact=True)
        expect(field).to_have_value("1")  # from the settings
        field.fill(str(rounds))
        if quorum:
            self.page.get_by_role("tab", name="int", exact=True).first.click()
            kind = self.page.get_by_role("tabpanel", name="int", exact=True).first
            kind.get_by_role("spinbutton").fill(str(quorum))
        run = eventually(self._submit)
        assert run["parameters"]["choices"]["rounds"] == rounds
        return run

    def reverse(self, flow, stint):
        """Submit its form as it comes, which must name that stint."""
        address = f"/deployments/name/{flow}/{self.folder.name}"
        eventually(lambda: self.api.get(address).json()["parameters"] == {"stint": stint})
        self.visit(f"deployments/deployment/{self.api.get(address).json()['id']}/run")
        expect(self.page.get_by_role("spinbutton", name="Stint")).to_have_value(str(stint))
        return eventually(self._submit)

    def choose(self, run, action):
        self.visit(f"runs/flow-run/{run['id']}")
        self.page.get_by_role("button", name="Open menu").first.click()
        self.page.get_by_role("menuitem", name=action).click()
        dialog = self.page.get_by_role("dialog").or_(self.page.get_by_role("alertdialog"))
        dialog.get_by_role("button", name=re.compile(f"^{action}( Flow Run)?$")).last.click()

    def await_state(self, run, *kinds):
        def reached():
            now = self.api.get(f"/flow_runs/{run['id']}").json()
            return now["state_type"] in kinds and now

        return eventually(reached)

    def reads(self, path, text):
        self.visit(path)
        expect(self.page.get_by_text(text).first).to_be_visible()

    def reads_of_the_standing_model(self, text):
        wanted = {"any_": [tag_of(self.folder).replace("fedfill", "standing-model")]}
        found = partial(self.api.post, "/artifacts/filter", json={"artifacts": {"key": wanted}})
        eventually(lambda: any(text in each["data"] for each in found().json()))
        (only,) = found().json()
        self.reads(f"artifacts/artifact/{only['id']}", text)

    def outcomes(self):
        return [stint.outcome for stint in read_stints(self.folder)]

    def _submit(self):
        with self.page.expect_response("**/create_flow_run", timeout=90_000) as created:
            self.page.get_by_role("button", name="Submit").click()
        reply = created.value
        assert reply.ok or reply.status >= 500, reply.text()  # SQLite may be busy
        return reply.ok and reply.json()

    def runs(self, **wanted):
        own = {"deployments": {"id": {"any_": [self.deployment]}}, "sort": "START_TIME_ASC"}
        found = self.api.post("/flow_runs/filter", json=own).json()
        return [run for run in found if wanted.items() <= run.items()]

    def rounds(self, run):
        children = {"flow_runs": {"parent_flow_run_id": {"any_": [run["id"]]}}}
        return self.api.post("/flow_runs/filter", json=children).json()


@pytest.fixture(scope="module")
def page():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium")).new_page()


@pytest.fixture(scope="module")
def operator(prefect_api, page, small, tmp_path_factory):
    out = tmp_path_factory.mktemp("served") / "nightly"
    command = ["fedfill", "serve", "--preset", "demo", "--out", out, "--cron", "* * * * *"]
    command += as_options([*small, "subflows=true", "tasks=auto", "rounds=1"])
    with subprocess.Popen(command) as service:
        try:
            operator = Operator(prefect_api, page, RunFolder(out))
            yield operator
            operator.api.delete(f"/deployments/{operator.deployment}")
        finally:
            service.kill()


@pytest.fixture
def lenient(prefect_api, page, small, tmp_path, monkeypatch):
    """Of a service that promotes every model, and takes a run each time that it may `go_on`."""
    monkeypatch.setattr(promotion, "objection", lambda *_: None)
    folder = tmp_path / tmp_path.name / tmp_path.name
    given = [*small, "subflows=true", "tasks=auto", "rounds=1"]
    with ThreadPoolExecutor(1) as thread:  # in this one, Prefect would find Playwright's loop
        service = thread.submit(Service, folder, ["fedavg"], given).result()
        operator = Operator(prefect_api, page, service.served.folder)
        operator.go_on = partial(thread.submit, run_next, service.served, service.deployments)
        yield operator
        for run in operator.runs(state_type="RUNNING"):
            ending = {"state": {"type": "CANCELLING"}, "force": True}
            operator.api.post(f"/flow_runs/{run['id']}/set_state", json=ending)


def test_a_queued_rollback_removes_only_the_model_that_it_names(lenient):
    for _ in range(2):
        lenient.start(rounds=1)
        lenient.go_on().result()
    third, scoring, judge = lenient.start(rounds=1), threading.Event(), promotion.judge
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(promotion, "judge", lambda *given: scoring.wait(180) and judge(*given))
        training = lenient.go_on()
        lenient.await_state(third, "RUNNING")
        queued = lenient.reverse("fedfill roll back", stint=2)
        scoring.set()
        training.result()
    lenient.go_on().result()
    lenient.reads(f"runs/flow-run/{queued['id']}?tab=Details", "Nothing was rolled back")
    assert lenient.outcomes() == ["promoted"] * 3

    lenient.reverse("fedfill roll back", stint=3)
    lenient.go_on().result()
    lenient.reads(f"runs/flow-run/{third['id']}", re.compile("^Rolled back$"))
    expect(lenient.page.get_by_text("stint 3", exact=True).first).to_be_visible()
    lenient.reads_of_the_standing_model("stint 2")

    lenient.reverse("fedfill undo rollback", stint=3)
    lenient.go_on().result()
    lenient.reads(f"runs/flow-run/{third['id']}", re.compile("^Promoted$"))
    assert lenient.outcomes() == ["promoted"] * 3


def test_a_run_is_paused_resumed_cancelled_and_retried(lenient):
    run = lenient.start(rounds=1000)
    for before, action, state in ((None, "Pause", "PAUSED"), ("Resume", "Cancel", "CANCELLED")):
        if before:
            lenient.choose(run, before)
            lenient.await_state(run, "SCHEDULED")
        train_a_round(lenient, run, then=action).result()
        lenient.await_state(run, state)
    assert lenient.outcomes() == ["cancelled"]

    lenient.choose(run, "Retry")
    lenient.await_state(run, "SCHEDULED")
    train_a_round(lenient, run, then="Cancel").result()
    retried = read_stints(lenient.folder)[1]
    assert retried.verdict.last_round >= retried.plan.first_round
    lenient.reads(f"runs/flow-run/{run['id']}?tab=Logs", re.compile("round .* test accuracy"))
    first, *_ = (each for each in lenient.rounds(run) if each["state_type"] == "COMPLETED")
    lenient.visit(f"runs/flow-run/{first['id']}")
    lenient.page.get_by_role("tab", name="Task Runs").click()
    expect(lenient.page.get_by_role("link", name=re.compile("^train at ")).first).to_be_visible()


def train_a_round(operator, run, then):
    done, training = operator.folder.rounds_done(), operator.go_on()
    eventually(lambda: operator.folder.rounds_done() > done + 1)
    operator.choose(run, then)
    return training


def test_too_large_a_quorum_is_refused_in_the_forms_words(lenient):
    run = lenient.start(rounds=1, quorum=9)
    lenient.go_on().result()
    lenient.reads(
        f"runs/flow-run/{run['id']}?tab=Details", re.compile('"Quorum".*"Sites per round"')
    )
    assert lenient.outcomes() == []


def test_a_run_from_the_form_shows_its_graph_and_artifacts(operator):
    page, run = operator.page, operator.start(rounds=2)
    eventually(lambda: operator.runs(id=run["id"], state_type="COMPLETED"))
    _, last = operator.rounds(run)

    def edges():
        nodes = dict(operator.api.get(f"/flow_runs/{last['id']}/graph-v2").json()["nodes"])
        step = {k: re.sub(r"( at .*)?-\w+$", "", node["label"]) for k, node in nodes.items()}
        return {(step.get(p["id"]), step[k]) for k, node in nodes.items() for p in node["parents"]}

    chain = "broadcast train decide prompt retrieve generate compensate commit version"
    eventually(lambda: edges() >= set(pairwise(chain.split())))
    operator.visit(f"runs/flow-run/{last['id']}")

    def green_bars():  # the graph is a canvas; its top half holds nothing else that is green
        pixels = np.array(Image.open(io.BytesIO(page.locator("canvas").first.screenshot())), int)
        red, green = pixels[: len(pixels) // 2, :, 0], pixels[: len(pixels) // 2, :, 1]
        return (green - red > 80).sum() > 200

    eventually(green_bars)
    shown = {
        "progress": page.get_by_text("Progress: 100%"),
        "accuracy": page.get_by_role("img", name="accuracy"),
        "decision-matrix": page.get_by_role("cell", name="seven"),
        "contact-sheet": page.get_by_role("img", name="pool"),
        "costs": page.get_by_role("cell", name="tokens"),
        "promotion": page.get_by_role("columnheader", name="candidate"),
    }
    operator.visit(f"runs/flow-run/{run['id']}?tab=Artifacts")
    for key, content in shown.items():
        page.get_by_role("heading", name=key, exact=True).click()
        expect(content).to_be_visible()
        page.go_back()


def test_a_second_run_waits_until_the_first_is_cancelled(operator):
    first = operator.start(rounds=1000)
    eventually(lambda: operator.rounds(first))
    second = operator.api.post(
        f"/deployments/{operator.deployment}/create_flow_run", json={}
    ).json()
    so_far = len(operator.rounds(first))
    eventually(lambda: len(operator.rounds(first)) > so_far)
    assert operator.runs(id=second["id"], state_type="SCHEDULED")

    operator.choose(first, "Cancel")
    eventually(lambda: operator.runs(id=second["id"], state_type="COMPLETED"))
    assert operator.runs(id=first["id"], state_type="CANCELLED")
    assert {each["state_type"] for each in operator.rounds(first)} <= {"COMPLETED", "CANCELLED"}
    (cancelled,) = (each for each in read_stints(operator.folder) if each.outcome == "cancelled")
    assert cancelled.verdict.last_round >= cancelled.plan.first_round


def test_the_cron_schedule_fires(operator):
    run = eventually(lambda: operator.runs(auto_scheduled=True, state_type="COMPLETED"))[0]
    operator.visit(f"runs/flow-run/{run['id']}")
    expect(operator.page.get_by_text(run["state_name"], exact=True).first).to_be_visible()
    assert run["state_name"] in ("Promoted", "Rejected")
