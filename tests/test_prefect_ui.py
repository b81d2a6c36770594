"""`fedfill serve` as an operator meets it: the Prefect UI, in real Chromium."""

import io
import re
import subprocess
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from prefect.client.base import PrefectHttpxSyncClient

from fedfill.runs.run_folder import RunFolder
from fedfill.runs.stints import read_stints
from tests.conftest import eventually
from tests.helpers import as_options, program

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

    def start(self, rounds):
        self.visit(f"deployments/deployment/{self.deployment}/run")
        field = self.page.get_by_role("spinbutton", name="Rounds", exact=True)
        expect(field).to_have_value("1")  # from the settings
        field.fill(str(rounds))
        run = eventually(self._submit)
        assert run["parameters"]["choices"]["rounds"] == rounds
        return run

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
def operator(prefect_api, small, tmp_path_factory):
    out = tmp_path_factory.mktemp("served") / "nightly"
    command = ["fedfill", "serve", "--preset", "demo", "--out", out, "--cron", "* * * * *"]
    command += as_options([*small, "subflows=true", "tasks=auto", "rounds=1"])
    with sync_playwright() as playwright, subprocess.Popen(command) as service:
        try:
            browser = playwright.chromium.launch(executable_path=program("chromium"))
            operator = Operator(prefect_api, browser.new_page(), RunFolder(out))
            yield operator
            operator.api.delete(f"/deployments/{operator.deployment}")
        finally:
            service.kill()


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
    page, first = operator.page, operator.start(rounds=1000)
    eventually(lambda: operator.rounds(first))
    second = operator.api.post(
        f"/deployments/{operator.deployment}/create_flow_run", json={}
    ).json()
    so_far = len(operator.rounds(first))
    eventually(lambda: len(operator.rounds(first)) > so_far)
    assert operator.runs(id=second["id"], state_type="SCHEDULED")

    operator.visit(f"runs/flow-run/{first['id']}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Cancel").click()
    page.get_by_role("button", name="Cancel Flow Run").click()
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
