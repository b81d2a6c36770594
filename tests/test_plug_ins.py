"""HPFL in real runs: the flow, the store, the commands and real sites."""

import json
import shutil
from dataclasses import replace

import pytest
import torch

from fedfill import Pool
from fedfill.apps.curation.plug_ins import open_store
from fedfill.apps.site.site import Site
from fedfill.engine.client import Reveals
from fedfill.engine.loading import load
from fedfill.engine.transports.protocol import RunConfig
from fedfill.methods.hpfl.client import Backbone
from fedfill.runs.history.repository import History
from fedfill.runs.run_folder import RunFolder
from fedfill.storage.mailbox.protocol import Call
from tests.consortium import OVER_SITES, open_policy
from tests.helpers import SITES, as_options, git, weights_of, write_folders

BY_DOMAIN = ("clients.partition=natural", "data.validation_fraction=0.3")
STORE = "model/plugins/index.json"


def index_of(run):
    return json.loads((run / STORE).read_text())


@pytest.fixture(scope="module")
def plugged(train, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "plugged"
    train(out, *BY_DOMAIN, "subflows=true", "tasks=auto", recipe="tuned hpfl")
    return out


@pytest.fixture
def again(train):
    return lambda out, *more: train(out, *BY_DOMAIN, *more, recipe="tuned hpfl")


@pytest.fixture
def ask(fedfill):
    return lambda *command: json.loads(fedfill(*command, "--json")[1])


def test_the_summary_and_the_report_have_the_figures(plugged):
    summary = RunFolder(plugged).summary()
    conditions = summary["plug_ins"]["conditions"]
    assert summary["gfl_gm"] == summary["accuracy"] < summary["gfl_pm"]
    assert summary["selection_accuracy"] == 1
    assert conditions["selector oracle"]["gfl_pm"] == summary["pfl_pm"]
    assert conditions["batches of 1"]["batches"] == summary["count"]
    assert conditions["64 mixed from all clients"]["fallback"] == 1
    assert conditions["noise 0"]["selection_accuracy"] == 1
    assert summary["plug_ins"]["validation"]["batches"] == 4
    assert "64 mixed from 2 clients" in (plugged / "report.html").read_text()
    assert "plugins-1" in History(RunFolder(plugged)).tags()


def test_predict_and_evaluate_say_which_plug_in_they_chose(plugged, digits, ask, fedfill, tmp_path):
    own = write_folders(tmp_path / "own", [entry for entry in digits if entry.domain == "sign"])
    everything = write_folders(tmp_path / "everything", digits)
    assert {each["plug_in"] for each in ask("predict", plugged, own)} == {"sign"}
    assert "plug-in of sign" in fedfill("predict", plugged, own)[1]
    chosen, plain = ask("evaluate", plugged, own), ask("evaluate", plugged, own, "--global")
    assert (chosen["plug_in"], chosen["accuracy"] > plain["accuracy"]) == ("sign", True)
    assert ask("evaluate", plugged, own, "--plug-in", "chalk")["plug_in"] == "chalk"
    fallen_back = ask("evaluate", plugged, everything)
    assert fallen_back.pop("plug_in") is None
    assert fallen_back["by_class"] == ask("evaluate", plugged, everything, "--global")["by_class"]
    assert "Did you mean chalk?" in fedfill("predict", plugged, own, "--plug-in", "chalc")[2]


def test_a_new_client_adds_its_plug_in_and_nothing_else_changes(
    plugged, copy_of, ask, fedfill, again, tmp_path
):
    from tests.conftest import few_digits

    run, before = copy_of(plugged), index_of(plugged)["plug_ins"]
    new = [entry for entry in few_digits(sign=("#00ffff", "#ff00ff")) if entry.domain == "sign"]
    data = write_folders(tmp_path / "new", new)
    assert ask("evaluate", run, data)["plug_in"] is None
    assert fedfill("plugins", "add", run, "--name", "../new", "--data", data)[0] == 0
    assert ask("evaluate", run, data)["plug_in"] == "../new"
    assert "--replace" in fedfill("plugins", "add", run, "--name", "chalk", "--data", data)[2]
    again(run)
    listed = ask("plugins", "list", run)
    assert (listed["version"], listed["plug_ins"].pop("../new")["since"]) == (2, 2)
    assert (listed["plug_ins"], weights_of(run)) == (before, weights_of(plugged))
    assert fedfill("plugins", "remove", run, "--name", "../new")[0] == 0
    assert len(list((run / "model/plugins").iterdir())) == 5
    assert {"plugins-1", "plugins-2", "plugins-3"} <= History(RunFolder(run)).tags()


def test_each_version_of_the_store_is_pushed_and_pulled_with_its_tag(
    plugged, copy_of, fedfill, tmp_path
):
    run, published = copy_of(plugged), tmp_path / "published.git"
    assert fedfill("plugins", "remove", run, "--name", "chalk")[0] == 0
    git("init", "--bare", published, cwd=tmp_path)
    Pool(run).push(remote=str(tmp_path / "files"), git=str(published))
    Pool.pull(pulled := tmp_path / "pulled", git=str(published))
    for repository in (published, pulled / "history"):
        assert git("tag", "--list", "plugins-*", cwd=repository) == "plugins-1\nplugins-2\n"
    assert index_of(pulled) == index_of(run)


def test_a_finished_run_gains_plug_ins_and_loses_them_with_its_backbone(
    train, ask, digits_file, tmp_path, monkeypatch
):
    def run(recipe, rounds):
        own = (*BY_DOMAIN, f"rounds={rounds}", "history.enabled=false")
        return train(tmp_path, *own, recipe=recipe)

    run("tuned", 2)
    weights = weights_of(tmp_path)
    monkeypatch.setattr("fedfill.methods.hpfl.steps.MARKERS_AT_ONCE", 3)  # of four
    validation = run("tuned hpfl", 2)["plug_ins"]["validation"]
    assert (weights_of(tmp_path), len(index_of(tmp_path)["plug_ins"])) == (weights, 4)
    assert (validation["batches"], validation["selection_accuracy"]) == (4, 1)
    assert "plug_ins" not in run("tuned", 3)
    assert [path.name for path in (tmp_path / "model/plugins").iterdir()] == ["index.json"]
    assert "plug_in" not in ask("evaluate", tmp_path, digits_file)


def test_plug_ins_belong_to_their_backbone_and_their_settings(
    plugged, copy_of, again, fedfill, digits_file
):
    def files():
        return {each["file"] for each in index_of(run)["plug_ins"].values()}

    run = copy_of(plugged)
    first = files()
    again(run, "hpfl.learning_rate=0.05", "hpfl.selection=server", "history.enabled=false")
    second = files()
    assert again(run, "rounds=3", "history.enabled=false")["plug_ins"]["version"] == 4
    assert len(first | second | files()) == 12
    for file in ("model.safetensors", "model.json"):
        shutil.copy(plugged / "model" / file, run / "model")
    status, _, complaint = fedfill("evaluate", run, digits_file)
    assert (status, "another backbone" in complaint) == (2, True)


def test_real_sites_keep_to_their_policy_and_a_late_one_joins_without_retraining(
    consortium, train, digits, tmp_path
):
    def spoiling(respond, call, request):
        reply = respond(call, request)
        spoilt = {name: t * torch.nan for name, t in reply.tensors.items() if "marker" in name}
        return replace(reply, tensors=reply.tensors | spoilt)

    def run(selection):
        own = ["clients.per_round=3", "hpfl.noise=0", f"hpfl.selection={selection}", "rounds=1"]
        return train(out, *OVER_SITES, *own, "history.enabled=false", recipe="hpfl")

    out, data = tmp_path / "run", {name: consortium.data(name, digits) for name in SITES}
    consortium.site("chalk", data["chalk"])
    consortium.site("notepad", data["notepad"], markers={"send": False})
    consortium.site("scan", data["scan"], around=spoiling)
    summary, model, first = run("client"), weights_of(out), index_of(out)
    complaints = " ".join(summary["incidents"])
    assert summary["plug_ins"]["validation"]["batches"] == 2
    assert "notepad gave no usable plug-in: it has no data, or its policy" in complaints
    assert "scan gave no usable plug-in: marker holds NaN" in complaints
    assert [(name, each["noise"]) for name, each in first["plug_ins"].items()] == [("chalk", 1)]
    assert Reveals.FEATURES in consortium.log("chalk")

    consortium.site("sign", data["sign"])
    summary = run("server")
    assert Reveals.FEATURES not in consortium.log("notepad")
    assert (weights_of(out), index_of(out)["plug_ins"]["chalk"]) == (
        model,
        first["plug_ins"]["chalk"],
    )
    assert (summary["plug_ins"]["count"], summary["plug_ins"]["test"]) == (2, None)
    assert summary["plug_ins"]["validation"]["batches"] == 2
    assert summary["gfl_pm"] == summary["plug_ins"]["validation"]["gfl_pm"]


def test_a_sites_noise_does_not_follow_from_what_the_coordinator_knows(
    plugged, digits, tmp_path, monkeypatch
):
    folder = RunFolder(plugged)
    terms = RunConfig.of(load(folder.settings())).model_dump(mode="json")
    call = Call.model_construct(id="0-0", round=1, operation="plug", terms=terms)
    data = write_folders(tmp_path / "data", digits[:9])
    request = Backbone(weights=open_store(str(plugged), torch.device("cpu")).weights).to_message()

    def marker(user):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / user))
        site = Site("chalk", str(data), open_policy(), tmp_path / "home")
        return site.respond(call, request).tensors["marker/rows"].mean(0)

    first, second = marker("one"), marker("other")
    assert (first - second).abs().max() > 0.1


def test_a_comparison_tabulates_the_plug_ins(prefect_api, fedfill, small, tmp_path):
    options = as_options([*small, *BY_DOMAIN, "history.enabled=false", "rounds=1"])
    options += ["--recipe", "tuned+hpfl", "--seed", 0, "--out", tmp_path]
    printed = fedfill("compare", "--preset", "demo", *options)[1]
    (standing,) = json.loads((tmp_path / "comparison.json").read_text())["variants"][0]["standings"]
    found = standing["plug_ins"]["a client's test share"]["gfl_pm"]["mean"]
    assert found == RunFolder(tmp_path / "runs/tuned+hpfl-0").summary()["gfl_pm"]
    assert all(
        "selector svcca" in text for text in (printed, (tmp_path / "report.html").read_text())
    )
