"""Under default settings, no one site's answer, count or update becomes the model."""

import random
from dataclasses import replace

import pytest
import safetensors.torch
import torch

from fedfill import InputError
from fedfill.methods.fedavg import client as fedavg
from fedfill.methods.fedavg.messages import Update
from fedfill.methods.fedmgp import client as fedmgp
from fedfill.methods.fedmgp.records import State
from fedfill.modalities.image.digits import COLOURS, handwritten_digits
from fedfill.runs.run_folder import RunFolder
from fedfill.storage.message import Message
from tests.consortium import OVER_SITES
from tests.helpers import SITES, answering, weights_of, write_folders

QUICK = ("history.enabled=false", "rounds=1")
PAIR = (*OVER_SITES, *QUICK, "clients.per_round=2")


def named(run):
    return " ".join(text for each in RunFolder(run).manifests() for text in each.incidents)


def distance(first, second):
    first, second = (safetensors.torch.load(weights_of(run)) for run in (first, second))
    return float(torch.cat([(first[n] - second[n]).flatten().double() for n in first]).norm())


def test_one_answer_of_five_is_no_quorum_unless_the_settings_say_so(
    consortium, train, digits, tmp_path
):
    def failing(respond, call, request):
        return 1 / 0 if call.operation == "train" else respond(call, request)

    data = write_folders(tmp_path / "images", digits)
    consortium.site("client-00", data)
    for name in SITES:
        consortium.site(name, data, failing)
    five = (*OVER_SITES, *QUICK, "clients.per_round=5")
    with pytest.raises(InputError, match="client-00: too few updates for the quorum of 3"):
        train(tmp_path / "default", *five, recipe="fedavg")
    assert not (tmp_path / "default/model").exists()
    summary = train(tmp_path / "given", *five, "clients.quorum=1", recipe="fedavg")
    assert summary["rounds_skipped"] == []


def test_a_lone_site_does_not_start_a_run_but_two_do(consortium, train, digits, tmp_path):
    waiting = (*OVER_SITES, *QUICK, "clients.per_round=4", "sites.silence=5", "sites.patience=6")
    consortium.site("chalk", consortium.data("chalk", digits))
    with pytest.raises(InputError, match=r"1 sites are ready .* asks for 2"):
        train(tmp_path / "run", *waiting, recipe="fedavg")
    consortium.site("scan", consortium.data("scan", digits))
    assert train(tmp_path / "run", *waiting, recipe="fedavg")["rounds_skipped"] == []


def test_counts_are_held_to_what_was_declared_and_that_to_reason(
    consortium, train, digits, tmp_path
):
    lies = set()

    def lying(respond, call, request):
        reply = respond(call, request)
        if call.operation in lies and "count" in reply.fields:
            reply.fields["count"] = 10**9
        if call.operation in lies and "holdings" in reply.fields:
            reply.fields["holdings"]["validation"] = 10**9
        if call.operation in lies and "tallies" in reply.fields:
            tally = dict.fromkeys(("seen", "right", "claimed"), (10**8,) * 3)
            reply.fields["tallies"] = dict.fromkeys(reply.fields["tallies"], tally)
        return reply

    # With the same images, the largest count that is believed is the liar's true one.
    data = write_folders(tmp_path / "images", digits)
    consortium.site("chalk", data)
    consortium.site("scan", data, lying)
    train(tmp_path / "honest", *PAIR, recipe="fedavg")
    assert named(tmp_path / "honest") == ""

    for more, why in (({"train", "validate"}, "on joining"), ({"join"}, "over 300 times")):
        lies |= more
        train(run := tmp_path / why, *PAIR, recipe="fedavg")
        assert weights_of(run) == weights_of(tmp_path / "honest")
        assert list(RunFolder(run).manifest(1).validation) == ["chalk"]
        claim, scores = RunFolder(run).manifest(1).incidents
        assert claim.startswith("scan claimed 1,000,000,000 images")
        assert scores.startswith("scan's scores of 300,000,000 images were discarded")
        assert (why in claim, why in scores) == (True, True)


def test_a_huge_update_from_one_site_of_two_is_bounded_and_named(
    consortium, train, digits, tmp_path
):
    factor = [1]

    def inflating(respond, call, request):
        reply = respond(call, request)
        if call.operation == "train":
            reply.tensors["weights/head.weight"] *= factor[0]
        return reply

    consortium.site("chalk", consortium.data("chalk", digits))
    consortium.site("scan", consortium.data("scan", digits), inflating)
    train(tmp_path / "honest", *PAIR, recipe="fedavg")
    factor[0] = 10**6
    train(tmp_path / "wild", *PAIR, recipe="fedavg")
    assert named(tmp_path / "wild").startswith("scan sent a wild update")
    assert "chalk" not in named(tmp_path / "wild")
    assert "wild update" in (tmp_path / "wild/report.html").read_text()
    assert distance(tmp_path / "honest", tmp_path / "wild") < 10


@pytest.mark.parametrize(
    ("recipe", "cohort", "spoilt", "value"),
    [
        ("fedavg", 3, "weights/head.weight", 100),
        ("fedavg", 3, "running_var", 3e38),
        ("fedavg", 1, "weights/head.weight", 1e9),
        ("scaffold", 2, "control/head.weight", 1e6),
        ("feddyn", 2, "weights/head.weight", 1e6),
    ],
)
def test_no_part_of_a_wild_update_reaches_the_checkpoint(
    train, tmp_path, recipe, cohort, spoilt, value
):
    def spoiling(client, request):
        reply = fedavg.train(client, request).to_message()
        names = [n for n in reply.tensors if n.endswith(spoilt) and client.name == "client-00"]
        wild = {name: reply.tensors[name] * 0 + value for name in names}
        return Update.from_message(replace(reply, tensors=reply.tensors | wild))

    split = [f"clients.count={cohort}", f"clients.per_round={cohort}", "clients.partition=iid"]
    train(
        tmp_path,
        *QUICK,
        *split,
        "clients.within_domains=false",
        recipe=f"fedavg {recipe}".removesuffix(" fedavg"),
        tamper=answering(train=spoiling),
    )
    assert named(tmp_path).count("wild") == named(tmp_path).count("client-00 sent a wild") == 1
    state = Message.read(RunFolder(tmp_path), "rounds/0001/checkpoint.safetensors")
    assert max(t.abs().max() for t in state.tensors.values() if t.is_floating_point()) < 10
    assert "client-00" not in state.fields["remembered"]


def test_wild_prompts_are_bounded_too(train, tmp_path):
    def spoiling(client, request):
        reply = fedmgp.train(client, request)
        scale = 10**6 if client.name == "client-00" else 1
        return reply.but(prompts={name: scale * t for name, t in reply.prompts.items()})

    split = ["clients.count=2", "clients.per_round=2", "clients.partition=iid"]
    train(tmp_path, *QUICK, *split, recipe="fedmgp", tamper=answering(train=spoiling))
    assert named(tmp_path).count("wild") == named(tmp_path).count("client-00 sent a wild") == 1
    state = Message.read(RunFolder(tmp_path), "rounds/0001/checkpoint.safetensors")
    assert max(slots.abs().max() for slots in State.from_message(state).slots.values()) < 10


@pytest.mark.parametrize("recipe", ["fedavg", "tuned"])
def test_honest_clients_a_hundredfold_apart_are_left_alone(train, tmp_path, recipe):
    three = [e for e in handwritten_digits(COLOURS) if e.label in ("zero", "one", "seven")]
    random.Random(0).shuffle(three)
    sites = {"large": three[:500], "small": three[500:505]}
    entries = [replace(entry, domain=site) for site, own in sites.items() for entry in own]
    root = write_folders(tmp_path / "sites", entries, domains=True)
    test = write_folders(tmp_path / "test", three[505:])
    sources = [f"data.train={root}", f"data.test={test}", "clients.partition=natural"]
    train(tmp_path / "run", *sources, *QUICK, "clients.per_round=2", "rounds=3", recipe=recipe)
    assert [each.cohort for each in RunFolder(tmp_path / "run").manifests()] == [[*sites]] * 3
    assert named(tmp_path / "run") == ""
