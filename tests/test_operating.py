"""What Prefect says of served runs that are stopped at moments which a hand could not hit."""

import httpx
import pytest
from prefect.client.orchestration import get_client
from prefect.logging.handlers import APILogWorker
from prefect.states import Cancelling, Running, Suspended

from fedfill.apps.schedule import promotion
from fedfill.runs.run_folder import HeldFolder
from fedfill.runs.stints import read_stints
from flows import serving
from flows.oversight import flow_runs, tag_of
from tests.conftest import eventually
from tests.consortium import OVER_SITES
from tests.helpers import SITES
from tests.service import Service


@pytest.fixture
def served(prefect_api, small, tmp_path, monkeypatch):
    monkeypatch.setattr(promotion, "objection", lambda *_: None)
    return Service(tmp_path / "run", ["fedavg"], [*small, "subflows=true", "tasks=auto"])


def outcomes(served):
    return [stint.outcome for stint in read_stints(served.served.folder)]


def ask(served, state, flow_run=None):
    """As the UI does, and by default of the training in hand."""
    running = flow_runs(["RUNNING"], deployment_id={"any_": [served.train]})
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(flow_run or running[0].id, state, force=True)


def once_after(monkeypatch, owner, name, act):
    plain = getattr(owner, name)

    def followed(*arguments):
        monkeypatch.setattr(owner, name, plain)
        result = plain(*arguments)
        act()
        return result

    monkeypatch.setattr(owner, name, followed)


def go_on(served):
    return serving.run_next(served.served, served.deployments)


def test_a_cancel_before_the_verdict_promotes_nothing_and_one_after_it_is_too_late(
    served, monkeypatch
):
    once_after(monkeypatch, promotion, "judge", lambda: ask(served, Cancelling()))
    assert served.run().is_cancelled()
    assert (outcomes(served), served.served.folder.exists("promoted")) == (["cancelled"], False)

    once_after(monkeypatch, promotion, "enact", lambda: ask(served, Cancelling()))
    ending = served.run()
    assert (ending.name, "only after that" in ending.message) == ("Promoted", True)

    ask(served, Running(), dead := ending.state_details.flow_run_id)
    ask(served, Cancelling(), dead)  # and then its process was killed
    serving.take_over(served.served, served.deployments)
    assert (served.state(dead).name, go_on(served)) == ("Promoted", False)
    assert outcomes(served) == ["cancelled", "promoted"]


def test_a_paused_run_keeps_its_turn_and_may_be_cancelled(served, monkeypatch):
    once_after(monkeypatch, HeldFolder, "commit", lambda: ask(served, Suspended()))
    paused = served.run(rounds=50)
    assert (paused.is_paused(), outcomes(served)) == (True, ["unfinished"])
    assert not flow_runs(["RUNNING"], tags={"all_": [tag_of(served.served.folder)]})
    waiting = served.queue(served.train)
    assert not go_on(served)

    with get_client(sync_client=True) as client:
        client.set_flow_run_state(paused.state_details.flow_run_id, Cancelling())
    assert go_on(served)
    assert (served.state(waiting).name, outcomes(served)) == ("Promoted", ["cancelled", "promoted"])


def test_a_cancel_while_real_sites_score_the_model(
    prefect_api, consortium, digits, small, tmp_path, monkeypatch
):
    served = Service(tmp_path / "run", ["fedavg"], [*small, *OVER_SITES])
    judge, scoring = promotion.judge, []

    def judging(*arguments):
        scoring.extend(flow_runs(["RUNNING"], deployment_id={"any_": [served.train]}))
        return judge(*arguments)

    def slow(respond, call, request):
        if scoring and call.operation.startswith("validate"):
            ask(served, Cancelling(), scoring[0].id)
            eventually(lambda: outcomes(served) == ["cancelled"])
        return respond(call, request)

    monkeypatch.setattr(promotion, "judge", judging)
    for name, around in zip(SITES[:2], (slow, None), strict=True):
        consortium.site(name, consortium.data(name, digits), around)
    assert "2 sites have ever started" in served.run(quorum=3).message
    assert served.run(sites_per_round=2).is_cancelled()
    assert (outcomes(served), served.served.folder.exists("promoted")) == (["cancelled"], False)


def test_the_log_explains_an_early_stop_and_labels_its_figures(served, prefect_api):
    ending = served.run(rounds=30, patience=1)
    APILogWorker.drain_all()
    own = {"logs": {"flow_run_id": {"any_": [str(ending.state_details.flow_run_id)]}}}
    lines = [each["message"] for each in httpx.post(f"{prefect_api}/logs/filter", json=own).json()]
    assert any("round  1/30  test accuracy" in x and "validation accuracy" in x for x in lines)
    assert any("Stopping after round" in x and "on validation data" in x for x in lines)


def test_serving_data_that_is_not_there_is_refused_at_once(prefect_api, fedfill, tmp_path):
    options = ("--preset", "images", "--set", f"data.train={tmp_path / 'gone'}")
    status, _, complaint = fedfill("serve", *options, "--out", tmp_path / "unready")
    assert (status, "gone" in complaint) == (2, True)
    assert httpx.get(f"{prefect_api}/deployments/name/fedfill train/unready").status_code == 404
