"""Scheduled runs, through a real Prefect server: where they start, and what gets promoted."""

import json

import dvc.api
import pytest
from prefect.client.orchestration import get_client
from prefect.states import Running

from fedfill import InputError, Pool
from fedfill.data.parquet import write_parquet
from fedfill.methods.fedavg import client as fedavg
from fedfill.methods.fedavg.messages import GlobalState
from fedfill.methods.fedavg.method import FedAvg
from fedfill.modalities.registry import IMAGE
from fedfill.runs.run_folder import HeldFolder, RunFolder
from fedfill.runs.stints import read_stints
from fedfill.storage.message import Message
from flows import serving
from tests.service import Service, answer_with

# For models that are trained too briefly to pass the gate.
NO_OBJECTION = "fedfill.apps.schedule.promotion.objection", lambda *_: None


@pytest.fixture
def service(prefect_api, small, tmp_path):
    def start(*assignments, recipe="flick"):
        return Service(tmp_path / "run", [recipe], [*small, *assignments])

    return start


def test_runs_go_on_from_the_last_good_model_and_pool(
    service, always_weak, tmp_path, digits, fedfill, monkeypatch
):
    out, data = tmp_path / "run", tmp_path / "growing.parquet"
    write_parquet(digits[:-30], data, IMAGE)
    served = service(f"data.train={data}", f"history.remote={tmp_path / 'remote'}")
    starts, broadcast = {}, FedAvg.broadcast

    def noting(method, r, state):
        starts[r.number] = state.to_message().to_bytes(), {each.id for each in r.stock.pool}
        return broadcast(method, r, state)

    def promoted():
        return (out / "promoted/model.safetensors").read_bytes()

    monkeypatch.setattr(FedAvg, "broadcast", noting)
    with monkeypatch.context() as patch:
        patch.setattr(*NO_OBJECTION)
        assert served.run(rounds=2).name == "Promoted"
    first, first_pool = promoted(), set(Pool(out).images()["id"])
    first_state = Message.read(RunFolder(out), "stints/0001/checkpoint.safetensors").to_bytes()

    write_parquet(digits, data, IMAGE)
    ending = served.run(floor=1, max_images=5)
    assert (ending.name, "below the floor" in ending.message) == ("Rejected", True)
    assert promoted() == first != (out / "model/model.safetensors").read_bytes()
    rejected = RunFolder(out).manifest(3)
    assert len(rejected.pool.added) == 5  # the budget counts from the start of the scheduled run
    assert rejected.pool.dropped
    assert rejected.holdings

    monkeypatch.setattr(*NO_OBJECTION)
    assert served.run().name == "Promoted"
    assert starts[3] == starts[4] == (first_state, first_pool)
    assert set(RunFolder(out).manifest(4).pool.withdrawn) == set(rejected.pool.added)
    assert Pool(out).versions()["images"].tolist() == [
        len(Pool(out).images(n)) for n in (1, 2, 3, 4)
    ]
    third = promoted()
    tallies = read_stints(RunFolder(out))[-1].verdict.tallies
    assert [t.seen for t in tallies["candidate"].values()] == [
        t.seen for t in tallies["standing"].values()
    ]

    undoing = served.queue(served.roll_back, reason="worse in the clinic")
    assert serving.run_next(served.served, served.deployments)
    assert (served.state(undoing).is_completed(), promoted()) == (True, first)
    served.run()
    assert starts[5] == (first_state, first_pool)
    for tag, model in (("stint-1", first), ("stint-2", first), ("stint-3", third)):
        assert (
            dvc.api.read("promoted/model.safetensors", str(out / "history"), tag, mode="rb")
            == model
        )
    assert any((tmp_path / "remote").rglob("*.dir"))

    monkeypatch.chdir(tmp_path)
    assert fedfill("rollback", out)[0] == 0
    listed = json.loads(fedfill("promotions", out, "--json")[1])
    outcomes = [each["outcome"] for each in listed["stints"]]
    assert (listed["standing"], outcomes) == (
        1,
        ["promoted", "rejected", "rolled back", "rolled back"],
    )
    assert "worse in the clinic" in (out / "report.html").read_text()
    assert "no earlier promoted model" in fedfill("rollback", out)[2]
    scores = [
        fedfill("evaluate", each, data, "--json")[1]
        for each in (out, out / "promoted", out / "model")
    ]
    assert scores[0] == scores[1] != scores[2]


def test_a_worse_model_is_not_promoted(service, tmp_path, monkeypatch):
    served = service(
        "training.epochs=5", "clients.partition=iid", "data.validation_fraction=0.3", recipe="tuned"
    )
    assert served.run(rounds=4).name == "Promoted"

    def ruining(client, request):
        reply = fedavg.train(client, request)
        reply.weights["head.bias"][0] = 1000
        return reply

    answer_with(monkeypatch, train=ruining)
    ending = served.run()
    assert (ending.name, "for the standing model" in ending.message) == ("Rejected", True)
    state = Message.read(RunFolder(tmp_path / "run"), "stints/0001/checkpoint.safetensors")
    assert GlobalState.from_message(state).updates == 4


def test_a_run_whose_process_died_is_closed_and_resumed(service, train, tmp_path, monkeypatch):
    served, commit = service(recipe="fedavg"), HeldFolder.commit
    monkeypatch.setattr(*NO_OBJECTION)
    with monkeypatch.context() as patch:
        patch.setattr(HeldFolder, "commit", lambda f, m: commit(f, m) if m.round < 2 else 1 / 0)
        dead = served.run(rounds=3).state_details.flow_run_id
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(dead, Running(), force=True)  # as a kill leaves it
    before = RunFolder(tmp_path / "run").manifest(1)

    serving.take_over(served.served, served.deployments)
    assert served.state(dead).is_crashed()
    assert serving.run_next(served.served, served.deployments)
    (stint,) = read_stints(folder := RunFolder(tmp_path / "run"))
    assert (stint.outcome, stint.rounds, folder.manifest(1)) == ("promoted", "1 to 3", before)
    assert "Round 2 was interrupted" in folder.manifest(2).incidents[0]
    with pytest.raises(InputError, match="belongs to `fedfill serve`"):
        train(tmp_path / "run", "rounds=4", recipe="fedavg")


def test_the_form_takes_no_path_and_a_failure_names_no_file(service, tmp_path):
    (tmp_path / "data/cat").mkdir(parents=True)
    (tmp_path / "data/dog").mkdir()
    for path in ("cat/jane-doe.png", "dog/john-doe.png"):
        (tmp_path / "data" / path).touch()
    served = service(f"data.train={tmp_path / 'data'}", recipe="fedavg")
    ending = served.run()
    assert (ending.is_failed(), "cannot be read" in ending.message) == (True, True)
    assert "doe" not in ending.message
    assert '"Quorum" is 9, but "Sites per round" is 3' in served.run(quorum=9).message
    with pytest.raises(Exception, match="Additional properties"):
        served.run(model="/some/folder")


def test_plug_ins_are_promoted_and_rolled_back_with_their_backbone(
    service, fedfill, tmp_path, monkeypatch
):
    def standing():
        return json.loads(fedfill("plugins", "list", tmp_path / "run", "--json")[1])

    monkeypatch.setattr(*NO_OBJECTION)
    served = service("tuning.enabled=true", recipe="hpfl")
    served.run()
    first = standing()
    assert served.run().name == "Promoted"
    assert standing()["backbone"] != first["backbone"]
    assert standing()["plug_ins"].keys() == first["plug_ins"].keys() != set()
    assert fedfill("rollback", tmp_path / "run")[0] == 0
    assert standing() == first
