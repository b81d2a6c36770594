"""A site that its owner merely starts protects itself, whatever a coordinator asks of it."""

import json
import os
import stat
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
import torch

from fedfill.apps.site.policy import SecurePolicy
from fedfill.apps.site.site import Site
from fedfill.engine.inbox import Delivery
from fedfill.engine.loading import load
from fedfill.engine.payload import Empty
from fedfill.engine.transports.protocol import RunConfig
from fedfill.engine.validation import Models
from fedfill.methods.fedavg.messages import Broadcast, Update
from fedfill.methods.fedmgp.records import Prompts
from fedfill.methods.hpfl.client import Backbone, Heads, Markers
from fedfill.settings import resolve
from fedfill.storage.mailbox.listener import Listener, RefusalError
from fedfill.storage.mailbox.protocol import Call
from tests.consortium import MEETING
from tests.helpers import call, git, write_folders
from tests.test_site_policy import RUN, changed, offer

OTHER_RUN = "b" * 16
PRIVATE = ("privacy.weights_epsilon=3", "privacy.planned_rounds=1", "training.epochs=1")
PRIVATE += ("privacy.sample_rate=1",)
SMOL = ("prompts.writer=transformers", "prompts.model=HuggingFaceTB/SmolLM2-135M-Instruct")
CAPTIONS, MARKERS = "captions: {send: true}\n", "markers: {send: true}\nsplit: {validation: 0.3}\n"


@pytest.fixture
def here(digits, tmp_path, monkeypatch):
    write_folders(tmp_path / "data", digits)
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def start(fedfill, here, tmp_path, monkeypatch):
    """Run `fedfill site`. Returns a way to call the site, or else why it did not start.

    These tests look at single replies, so the site does not demand secure sums.
    """
    listeners, build, plain = [], Site.__init__, {"secure": SecurePolicy(required=False)}

    def consenting(site, name, data, policy, home):
        build(site, name, data, policy.model_copy(update=plain), home)

    monkeypatch.setattr(Site, "__init__", consenting)
    monkeypatch.setattr(Listener, "listen", lambda self: listeners.append(self))

    def start(policy=None, *options, data=tmp_path / "data"):
        if policy is not None:
            Path("site.yaml").write_text(policy)
        places = ["--data", data, "--exchange", tmp_path / "exchange"]
        status, _, complaint = fedfill("site", "--name", "anne", *places, *options)
        if status:
            assert status == 2
            return " ".join(complaint.split())
        respond = listeners.pop().respond

        def ask(operation, config, request=None, run=RUN):
            known = {"round": 1, "digest": RUN, "shared": False}
            sent = Call(id=f"{run}-{RUN}", operation=operation, terms=config, **known)
            return respond(sent, (request or Empty()).to_message())

        return ask

    return start


def state():
    return Path(os.environ["XDG_STATE_HOME"], "fedfill/sites/anne")


def trained(ask, config, weights, run=RUN):
    return ask("train", config, Broadcast(weights=weights), run).fields


def models(weights, *names):
    return Models(models=dict.fromkeys(names, weights))


def seen(ask, operation, config, weights):
    tallies = ask(operation, config, models(weights, "served")).fields["tallies"]
    return sum(sum(each["seen"]) for each in tallies.values())


def with_markers(weights, rows):
    rule = {"selector": "mean"}
    return Markers(weights=weights, marker={"other": rows}, noise={"other": 1}, rule=rule)


def features(ask, operation, config, weights, run=RUN):
    return ask(operation, config, Backbone(weights=weights), run).tensors


def for_text():
    settings = resolve(["questions", "fedtextgrad"], None, [*MEETING, *SMOL])
    return RunConfig.of(load(settings)).model_dump(mode="json")


def test_without_a_policy_a_site_trains_and_sends_nothing_else(start):
    ask, (config, weights) = start(), offer("hpfl.enabled=true")
    assert ask("join", config).fields["no_captions"] == "policy"
    assert trained(ask, config, weights)["count"] > 0
    assert ask("summarise", config).fields["captions"] == []
    assert ask("summarise", offer("privacy.captions_epsilon=9")[0]).fields["captions"] == []
    assert not list(state().glob("privacy/*"))
    assert not features(ask, "plug", config, weights) | features(ask, "query", config, weights)
    assert ask("select", config, with_markers(weights, torch.ones(5, 9))).fields["choice"] is None
    assert ask("try", config, Heads(weights=weights)).fields["tallies"] == {}
    for operation in ("join", "train", "validate"):  # a coordinator may leave out the joining
        with pytest.raises(RefusalError, match=r"language_model\.send"):
            ask(operation, for_text())


@pytest.mark.parametrize(
    "file", ["site.yml", "Site.yaml", "site.yaml.txt", "site.yaml.off", "site-anne/site.yaml"]
)
def test_a_policy_that_would_be_passed_over_stops_the_start(start, here, file):
    (here / file).parent.mkdir(exist_ok=True)
    (here / file).write_text("least_count: 500")
    assert "--policy" in start()
    with pytest.raises(RefusalError, match="least_count is 500"):
        start(None, "--policy", file)("join", offer()[0])


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("", "is empty"),
        ("captions:\n#  send: true", "is empty"),
        ("captions: {deny: [tattoo]}", "captions.deny, but not captions.send"),
        ("markers: {least_noise: 2}", "but not markers.send"),
        ("language_model: {send: true, writer: openai}", "needs base_url"),
    ],
)
def test_a_policy_that_decides_nothing_is_refused(start, policy, message):
    assert message in start(policy)


@pytest.mark.parametrize("first", [["least_count: 20"], [None, "--set", "least_count=20"]])
def test_a_site_that_had_a_policy_does_not_start_without(start, tmp_path, monkeypatch, first):
    assert callable(start(*first))
    monkeypatch.chdir(tmp_path)
    assert "was last started with" in start()
    assert callable(start("format: 1"))


@pytest.mark.parametrize(
    ("assignments", "party"),
    [
        (["generator.queue=s3://bucket/queue"], "workers"),
        (["prompts.writer=openai", "prompts.base_url=https://llm.example/v1"], "llm.example"),
        (["sharing.captions=true", "history.remote=s3://bucket/history"], "s3://bucket"),
        (["sharing.captions=true", "history.remote=/r", "history.git=me@g.example:r"], "g.example"),
    ],
)
def test_consent_covers_everyone_who_would_see_captions(start, assignments, party):
    config, _ = offer(*assignments)
    assert config["outside_services"] == [party]
    assert start(CAPTIONS)("summarise", config).fields["captions"] == []
    ask = start(f"captions: {{send: true, outside_services: ['{party}']}}")
    assert len(ask("summarise", config).fields["captions"]) == 3


def test_a_private_style_is_held_to_the_caption_rules(start):
    config, _ = offer("privacy.captions_epsilon=20")
    styles = start(CAPTIONS)("summarise", config).fields["captions"]
    ask = start(f"captions: {{send: true, deny: [{styles[0]}]}}")
    assert ask("summarise", config).fields["captions"][:2] == styles[1:]


def test_no_images_features_are_noised_twice(start):
    config, weights = offer("hpfl.enabled=true", "hpfl.epochs=1")
    ask = start(MARKERS)
    first = {op: features(ask, op, config, weights)["marker/rows"] for op in ("plug", "query")}

    ask, other = start(MARKERS, "--home", "other"), changed(config, {"hpfl.noise": 5})
    nudged = {name: tensor + 1e-6 for name, tensor in weights.items()}
    for operation, rows in first.items():
        assert features(ask, operation, other, weights, OTHER_RUN)["marker/rows"].equal(rows)
        assert not features(ask, operation, config, nudged)
    # A choice is made from the noised rows, or its score would tell of the clean ones.
    choice = ask("select", config, with_markers(weights, first["query"])).fields["choice"]
    assert choice["score"] == pytest.approx(0, abs=1e-6)
    assert ask("select", config, with_markers(nudged, first["query"])).fields["choice"] is None
    assert features(start(MARKERS, "--set", "markers.draws=2"), "plug", config, nudged)


def test_a_spent_budget_stays_spent_from_any_folder(start, tmp_path, monkeypatch):
    config, weights = offer(*PRIVATE)
    assert trained(start(), config, weights)["count"] > 0
    monkeypatch.chdir(tmp_path)
    stricter = changed(config, {"privacy.delta": 1e-12, "privacy.planned_rounds": 50})
    ask = start(None, "--home", "new")
    assert [trained(ask, each, weights, OTHER_RUN)["count"] for each in (config, stricter)] == [
        0,
        0,
    ]
    assert stat.S_IMODE(state().stat().st_mode) == 0o700

    (expense,) = state().glob("privacy/*")
    whole = expense.read_text()
    for damaged in (whole[:30], "{}", whole.replace('"noise": ', '"noise": 9')):
        expense.write_text(damaged)
        assert f"{expense.name} is damaged" in start()


def test_the_first_releases_budget_is_taken_up_once(start, here, tmp_path, monkeypatch):
    steps = {"noise": 1.5, "sample_rate": 1.0, "count": 1}  # an ε just under 3
    (old := here / "site-anne/privacy").mkdir(parents=True)
    expense = json.dumps({"format": 1, "steps": steps, "release": None})
    (old / "privacy-0123456789abcdef.json").write_text(expense)
    config, weights = offer(*PRIVATE)
    replies = [trained(start(None, *home), config, weights) for home in (["--home", "new"], [])]
    monkeypatch.chdir(tmp_path)
    replies.append(trained(start(), config, weights))
    assert [each["count"] for each in replies] == [0, 0, 0]
    (spent,) = {each["privacy"]["weights"] for each in replies}
    assert 2.8 < spent < 3.1


def test_the_split_is_the_sites_own_and_never_changes(start):
    ask = start("split: {validation: 0.2}")
    first, second = (
        ask("join", offer(f"data.validation_fraction={share}")[0]).fields for share in (0.2, 0.999)
    )
    held = first["holdings"]
    assert (second["holdings"], second["remarks"]) == (held, ["own split"])
    assert first["count"] + held["validation"] + held["test"] == 144
    config, weights = offer("data.validation_fraction=0.9", "training.epochs=1")
    assert trained(ask, config, weights)["count"] == first["count"]
    assert seen(ask, "validate", config, weights) == held["validation"] >= 10
    assert seen(ask, "test", config, weights) == held["test"] >= 10
    with pytest.raises(RefusalError, match="at most 3 models"):
        ask("validate", config, models(weights, *"abcd"))
    assert "split.validation: 0.2" in start("split: {validation: 0.21}")
    assert start("format: 1")("join", config).fields["holdings"] == held


def test_no_reply_rests_on_fewer_images_than_the_least_count(start, digits, tmp_path):
    config, weights = offer("hpfl.enabled=true", "hpfl.epochs=1")
    ask = start(CAPTIONS + MARKERS + "least_count: 60")
    assert ask("join", config).fields["remarks"] == ["few held back"]
    assert seen(ask, "validate", config, weights) == seen(ask, "test", config, weights) == 0
    assert ask("summarise", config).fields["captions"] == []  # no class has so many
    assert not features(ask, "query", config, weights)
    assert not features(ask, "plug", changed(config, {"hpfl.marker_rows": 2}), weights)
    assert features(ask, "plug", config, weights)

    ask = start("format: 1", data=write_folders(tmp_path / "few", digits[:9]))
    drawn = {"pixels": torch.zeros(20, 32, 32, 3).byte(), "labels": torch.zeros(20).long()}
    ask("restock", config, Delivery(**drawn, ids=list(map(str, range(20)))))
    for operation in ("join", "train"):
        with pytest.raises(RefusalError, match="least_count is 10"):
            ask(operation, config, Broadcast(weights=weights))


def test_fedmgps_shots_cannot_shrink_what_prompts_rest_on(start):
    def count(shots):
        config, prompts = offer(f"fedmgp.shots={shots}", "training.epochs=1", recipe="fedmgp")
        reply = ask("train", config, Prompts(initial=prompts, remembered=0))
        return reply.fields["count"], bool(reply.tensors)

    ask = start()
    assert count(1) == (0, False)
    assert count(5) in ((10, True), (15, True))  # of two base classes, or of all three


@pytest.mark.parametrize("limit", ["max_weights_epsilon", "max_captions_epsilon"])
def test_under_any_epsilon_what_is_not_charged_is_withheld(start, limit):
    ask = start(CAPTIONS + MARKERS + f"privacy: {{{limit}: 4}}")
    config, weights = offer("hpfl.enabled=true", "tuning.enabled=true", "tuning.group_norm=true")
    joined = ask("join", config).fields
    assert joined["count"] > 0
    nothing = {"domains": [], "train": [0, 0, 0], "validation": 0, "test": 0, "digest": ""}
    assert joined["holdings"] == nothing
    assert seen(ask, "validate", config, weights) == seen(ask, "test", config, weights) == 0
    summary = ask("summarise", config).fields
    assert summary.get("privacy") or not summary["captions"]
    assert not features(ask, "plug", config, weights) | features(ask, "query", config, weights)
    for other, operation in product((offer(recipe="fedmgp")[0], for_text()), ("train", "test")):
        with pytest.raises(RefusalError, match="cannot keep to an ε"):
            ask(operation, other)


def test_scaffolds_gradient_tells_no_more_than_the_private_weights(start):
    plain = ["training.momentum=0", "training.weight_decay=0", "training.learning_rate=1"]
    config, weights = offer(*PRIVATE, *plain, "training.control=1")
    control = {name: 0 * tensor for name, tensor in weights.items()}
    request = Broadcast(weights=weights, control=control)
    reply = Update.from_message(start()("train", config, request))
    assert reply.control
    for name, gradient in reply.control.items():
        assert torch.allclose(gradient, weights[name] - reply.weights[name], atol=1e-5)


def test_no_patient_or_picture_is_on_two_sides(start, digits, tmp_path):
    # Each patient's images are a class of their own, so that the counts tell where they went.
    names = [f"c{number}" for number in range(24)]
    own = [replace(e, label=names[n % 24], domain=f"MRN{n % 24}") for n, e in enumerate(digits[1:])]
    copies = [replace(digits[0], label="copy", domain=f"MRN{n}") for n in range(24)]
    data = write_folders(tmp_path / "patients", own + copies, domains=True)
    classes = json.dumps(dict.fromkeys([*names, "copy"]))
    config, weights = offer("data.classes=null", f"data.classes={classes}")
    ask = start("split: {validation: 0.3, test: 0.3}", data=data)
    sides = [ask("join", config).fields["holdings"]["train"]]
    for operation in ("validate", "test"):
        reply = ask(operation, config, models(weights, "served"))
        sides.append(reply.fields["tallies"]["served"]["seen"])
    assert all(any(side) for side in sides)
    assert [sum(map(bool, counts)) for counts in zip(*sides, strict=True)] == [1] * 25


def test_the_home_is_the_owners_alone_and_holds_the_cache(start, here, monkeypatch):
    monkeypatch.setattr("fedfill.data.disk_cache.MOST_BYTES_IN_MEMORY", 0)
    (home := here / "site-anne").mkdir(0o755)
    start()("join", offer()[0])
    assert list(home.glob("cache/**/pixels.u8"))
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    git("init", cwd=here)
    assert call("git", "status", "--porcelain", cwd=here) == ""
    (here / ".gitignore").write_text("build\n")
    assert "a folder of its own" in start(None, "--home", ".")


@pytest.mark.parametrize(
    "command",
    [
        "site --name anne --data ../data --exchange s3://bucket/exchange",
        "worker --preset demo --set generator.queue=s3://bucket/queue",
    ],
)
def test_nobody_falls_back_to_amazons_store(fedfill, here, monkeypatch, command):
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    monkeypatch.setattr("fedfill.storage.store.default_s3", pytest.fail)
    status, _, complaint = fedfill(*command.split())
    assert (status, "AWS_ENDPOINT_URL is not set" in complaint) == (2, True)
