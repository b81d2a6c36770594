"""Sites that are slow, down, new, wrong or malformed. The run goes on, and says so."""

import json
import re
import threading
from dataclasses import replace

import pytest
import torch

from fedfill import InputError
from fedfill.base.cancellation import Cancellation
from fedfill.engine.inbox import inventory
from fedfill.runs.run_folder import RunFolder
from fedfill.storage.mailbox import protocol
from fedfill.storage.mailbox.peer import NoAnswerError, Outgoing, Peer
from fedfill.storage.message import Message
from fedfill.storage.store import Store
from infra.keys import EXCHANGE
from tests.conftest import eventually
from tests.consortium import OVER_SITES
from tests.helpers import write_folders


def named(run, number):
    return " ".join(RunFolder(run).manifest(number).incidents)


def test_a_slow_site_misses_its_round_and_then_takes_part_again(
    consortium, train, digits, tmp_path
):
    run = tmp_path / "run"

    def slow(respond, call, request):
        if (call.round, call.operation) == (1, "train"):
            eventually(lambda: (run / "rounds/0001/manifest.json").exists())
        return respond(call, request)

    consortium.site("chalk", consortium.data("chalk", digits))
    late = consortium.site("scan", consortium.data("scan", digits), slow)
    hurried = ["clients.per_round=2", "clients.quorum=1", "sites.deadline=8", "rounds=1"]
    train(run, *OVER_SITES, *hurried, recipe="fedavg")
    first = RunFolder(run).manifest(1)
    assert "scan, asked to train, missed the deadline of 8 s" in named(run, 1)
    assert (first.excluded, first.skipped) == ({"scan": "no update came"}, False)
    assert "round 1, train" not in consortium.log("scan")

    leftover = f"answers/{RunFolder(run).record().id}-{'0' * 16}.json"
    late.box.write(leftover, b"{}")
    train(run, *OVER_SITES, "clients.per_round=2", recipe="fedavg")
    assert "late or repeated reply from scan was discarded" in named(run, 2)
    assert (RunFolder(run).manifest(2).excluded, late.box.exists(leftover)) == ({}, False)


def test_a_site_that_dies_gets_what_it_missed_and_a_new_one_joins(
    consortium, train, digits, tmp_path
):
    run, listeners = tmp_path / "run", {}

    def dying(respond, call, request):
        if call.operation == "compensate":
            listeners["scan"].ended.set()
            raise SystemExit  # ends its thread in mid-task, with the call still there
        return respond(call, request)

    def bringing_others(respond, call, request):
        if (call.round, call.operation) == (2, "validate") and "sign" not in listeners:
            for name in ("scan", "sign"):
                listeners[name] = consortium.site(name, consortium.data(name, digits))
        return respond(call, request)

    consortium.site("chalk", consortium.data("chalk", digits), bringing_others)
    listeners["scan"] = consortium.site("scan", consortium.data("scan", digits), dying)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading, "excepthook", lambda _: None)
        lenient = ["clients.per_round=3", "clients.quorum=1", "sites.silence=6"]
        train(run, *OVER_SITES, *lenient, "rounds=3")

    manifests = RunFolder(run).manifests()
    assert [each.cohort for each in manifests] == [
        ["chalk", "scan"],
        ["chalk"],
        ["chalk", "scan", "sign"],
    ]
    assert re.search(r"scan, asked to \w+, is down", named(run, 1))
    assert "scan is back" in named(run, 3)
    assert "sign is new" in named(run, 3)
    inbox = Store(consortium.home / "scan/runs" / RunFolder(run).record().id / "received")
    due = {m.round: m.pool.delivered["scan"] for m in manifests if "scan" in m.pool.delivered}
    assert inventory(inbox) == due
    assert 1 in due


@pytest.mark.parametrize(
    ("spoil", "verdict"),
    [
        (lambda reply: replace(reply, fields={"count": "many"}), "sent a malformed reply"),
        (
            lambda reply: replace(reply, tensors={"big": torch.zeros(5_000_000)}),
            "too large a reply",
        ),
        (lambda reply: 1 / 0, "failed, and its own log says why"),
    ],
)
def test_a_bad_reply_breaks_the_quorum_and_the_model_stays(
    consortium, train, digits, tmp_path, spoil, verdict
):
    def bad(respond, call, request):
        reply = respond(call, request)
        return spoil(reply) if (call.round, call.operation) == (2, "train") else reply

    consortium.site("chalk", consortium.data("chalk", digits))
    consortium.site("scan", consortium.data("scan", digits), bad)
    strict = ["clients.per_round=2", "clients.quorum=2", "history.enabled=false"]
    summary = train(tmp_path / "run", *OVER_SITES, *strict, recipe="fedavg")
    first, second = RunFolder(tmp_path / "run").manifests()
    assert verdict in named(tmp_path / "run", 2)
    assert summary["rounds_skipped"] == [2]
    assert second.validation["chalk"] == first.validation["chalk"]
    assert "quorum of 2" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize(
    ("answer", "reply", "verdict"),
    [
        (lambda call: "{ not JSON", b"", "malformed"),
        (lambda call: {"call": call, "refusal": "see /home/x"}, b"", "malformed"),
        (lambda call: {"call": call, "digest": "0" * 64}, None, "malformed"),
        (lambda call: {"call": call, "digest": "0" * 64}, b"cut sh", "damaged"),
        (lambda call: {"call": f"{'a' * 16}-{'b' * 16}"}, b"", "repeated its reply to another"),
    ],
)
def test_a_forged_answer_is_named_and_deleted(consortium, answer, reply, verdict):
    box = consortium.store("coordinator", f"{EXCHANGE}/sites/scan")
    peer = Peer(box, 60, 60)
    with peer.calling(Outgoing("a" * 16, 1, "train", {}, b"")) as pending:
        if reply is not None:
            box.write(f"answers/{pending.call.id}.safetensors", reply)
        box.write(f"answers/{pending.call.id}.json", json.dumps(answer(pending.call.id)).encode())
        with pytest.raises(NoAnswerError, match=verdict):
            peer.receive(pending, 1000, Cancellation())
    assert box.files() == []


@pytest.mark.parametrize("content", [b"", b"\x80\x04pickle", Message().to_bytes()[:-3]])
def test_what_is_no_message_is_a_value_error(content):
    with pytest.raises(ValueError, match=r"\w"):
        Message.from_bytes(content)


def test_other_classes_or_another_protocol_are_refused_with_the_reason(
    consortium, train, digits, tmp_path, caplog
):
    renamed = [replace(entry, label=entry.label.title()) for entry in digits]
    consortium.site("chalk", write_folders(tmp_path / "titled", renamed))
    with pytest.MonkeyPatch.context() as patch:
        for name, spoken in (("scan", protocol.PROTOCOL - 1), ("sign", protocol.PROTOCOL + 1)):
            patch.setattr(protocol, "PROTOCOL", spoken)
            consortium.site(name, consortium.data(name, digits))
    with pytest.raises(InputError, match="0 sites are ready") as refusal:
        train(tmp_path / "run", *OVER_SITES, "sites.patience=1", recipe="fedavg")
    assert "chalk has classes that the run lacks" in str(refusal.value)
    advice = [r"scan [^.]* so scan must upgrade", r"sign [^.]* so the coordinator must upgrade"]
    assert all(re.search(each, str(refusal.value)) for each in advice)
    assert "Seven" not in str(refusal.value)

    def told_at_the_sites():
        return " ".join(r.getMessage() for r in caplog.records if r.name.endswith("listener"))

    eventually(lambda: all(re.search(each, told_at_the_sites()) for each in advice))
    assert "Seven. Did you mean seven?" in told_at_the_sites()
