"""What a real Prefect server sees of a run."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path

import httpx
import pytest
from prefect.settings import PREFECT_API_URL, temporary_settings
from pytest_httpserver import HTTPServer

from fedfill import InputError
from flows import connection
from infra.parts import free_port
from tests.conftest import eventually


def read(api, what, **filters):
    return httpx.post(f"{api}/{what}/filter", json=filters).raise_for_status().json()


def test_each_round_is_a_subflow_whose_graph_has_flicks_edges(prefect_api, flick_run):
    rounds = [
        each
        for each in read(prefect_api, "flow_runs", flows={"name": {"any_": ["flick round"]}})
        if each["parameters"]["folder"] == str(flick_run) and each["parent_task_run_id"]
    ]
    assert sorted(each["name"] for each in rounds) == ["round 1", "round 2", "round 3"]

    def all_tasks():
        found = read(prefect_api, "task_runs", flow_runs={"id": {"any_": [rounds[0]["id"]]}})
        return found if len(found) == 20 else None

    tasks = eventually(all_tasks)
    labels = {task["id"]: task["name"].rsplit("-", 1)[0] for task in tasks}
    names = {key: label.partition(" at ")[0] for key, label in labels.items()}
    assert len({label for label in labels.values() if label.startswith("train at ")}) == 3
    edges = {
        (names[source["id"]], names[task["id"]])
        for task in tasks
        for sources in task["task_inputs"].values()
        for source in sources
        if source["id"] in names
    }
    chains = [
        "broadcast > train > aggregate > fine-tune > evaluate > commit",
        "train > summarise > prompt",
        "train > decide > prompt > retrieve > generate > update pool > fine-tune",
        "generate > compensate > commit > version",
    ]
    for steps in (chain.split(" > ") for chain in chains):
        assert set(zip(steps, steps[1:], strict=False)) <= edges  # noqa: RUF007
    assert not {("aggregate", "decide"), ("compensate", "fine-tune")} & edges


def test_no_caption_or_prompt_reaches_the_server(prefect_api, flick_run):
    script = json.loads((flick_run / "rounds/0001/prompts.json").read_text())
    stored = b"".join(f.read_bytes() for f in Path(os.environ["PREFECT_HOME"]).glob("prefect.db*"))
    assert str(flick_run).encode() in stored
    for each in script["captions"] + script["prompts"]:
        assert each["text"].encode() not in stored


def test_a_server_that_is_down_is_named_and_one_that_is_starting_is_awaited(monkeypatch, caplog):
    late = HTTPServer("127.0.0.1", free_port())
    late.expect_request("/api/health").respond_with_json(True)
    late.expect_request("/api/csrf-token").respond_with_data("CSRF protection is disabled.", 422)
    late.expect_request("/api/flow_runs/filter").respond_with_json([])
    with temporary_settings({PREFECT_API_URL: (url := late.url_for("/api"))}):
        with monkeypatch.context() as patch:
            patch.setattr(connection, "FIRST_CONTACT_SECONDS", 0)
            with pytest.raises(InputError, match=f"{url} does not answer"):
                connection.await_server()
        with ThreadPoolExecutor() as threads:
            waiting = threads.submit(copy_context().run, connection.await_server)
            eventually(lambda: f"Waiting up to 60 s for Prefect at {url}" in caplog.text, 30)
            with late:
                waiting.result()
