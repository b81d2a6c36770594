"""A site's own rules hold, whatever a coordinator sends."""

import json
import pickle

import pytest
import torch

from fedfill.apps.site.policy import CaptionPolicy
from fedfill.apps.site.run_settings import settings_for
from fedfill.apps.site.site import Site
from fedfill.base.cancellation import Cancellation
from fedfill.engine.loading import load
from fedfill.engine.transports.protocol import RunConfig
from fedfill.settings import resolve
from fedfill.settings.files import merge
from fedfill.settings.section import Role
from fedfill.settings.whole import fields, keys_with, value_of
from fedfill.storage.mailbox.listener import RefusalError
from fedfill.storage.mailbox.peer import NoAnswerError, Outgoing, Peer
from fedfill.storage.mailbox.protocol import Call
from fedfill.storage.message import Message
from fedfill.synthesis.caption_filter import CaptionFilter
from infra.keys import EXCHANGE
from tests.conftest import eventually
from tests.consortium import OVER_SITES, open_policy
from tests.helpers import HOSTILE, snapshot, write_folders

RUN = "a" * 16
OPENAI = ["prompts.writer=openai", "prompts.base_url=https://api.openai.com/v1"]


def offer(*assignments, recipe="flick"):
    """A coordinator's config and its first weights."""
    settings = resolve(["demo", recipe], None, [*OVER_SITES, *assignments])
    loaded = load(settings)
    return RunConfig.of(loaded).model_dump(mode="json"), loaded.classifier.weights()


def changed(config, changes):
    return config | {"settings": config["settings"] | changes}


@pytest.fixture
def data(digits, tmp_path):
    return write_folders(tmp_path / "data", [each for each in digits if each.domain == "chalk"])


@pytest.fixture
def ask(data, tmp_path):
    def ask(operation, config, **policy):
        site = Site("chalk", str(data), open_policy(**policy), tmp_path / "home")
        call = Call(
            id=f"{RUN}-{RUN}", round=1, operation=operation, digest=RUN, shared=False, terms=config
        )
        return site.respond(call, Message()).fields

    return ask


@pytest.mark.parametrize(
    ("assignments", "captions", "silence"),
    [
        ([], {}, None),
        ([], {"send": False}, "policy"),
        (OPENAI, {}, "consent"),
        (OPENAI, {"outside_services": ["API.openai.com"]}, None),
        (["prompts.writer=openai", "prompts.base_url=http://127.0.0.1:1/v1"], {}, None),
        (
            ["prompts.writer=openai", "prompts.base_url=https://llm.example/v1"],
            {"outside_services": ["api.openai.com"]},
            "consent",
        ),
        (
            ["generator.backend=openai", "generator.base_url=https://api.openai.com/v1"],
            {},
            "consent",
        ),
        (["captioner.model=/some/folder"], {}, "captioner"),
        (["captioner.model=/some/folder"], {"model": "pocket:captioner"}, None),
    ],
)
def test_captions_leave_only_as_the_policy_allows(ask, assignments, captions, silence):
    config, _ = offer(*assignments)
    assert ask("join", config, captions=captions)["no_captions"] == silence
    sent = ask("summarise", config, captions=captions)["captions"]
    assert len(sent) == (0 if silence else 3)


def test_a_filtered_caption_is_not_in_the_reply(ask):
    config, _ = offer()
    everything = ask("summarise", config)["captions"]
    word = everything[0].split()[-5]
    filtered = ask("summarise", config, captions={"deny": [word.upper()]})["captions"]
    assert filtered == [each for each in everything if word not in each] != everything


def test_the_filters_find_names_numbers_and_denied_words():
    policy = CaptionPolicy(no_names=True, no_numbers=True, deny=["St. Mary's", "Zoë", "tattoo"])
    expected = {
        "a white digit seven on a black background": None,
        "a brown dog and a rose in a green field": None,
        "an x-ray of john smith with a broken arm": "has a name",
        "a scan dated 12 / 03": "has a number",
        "a door marked st. mary ' s": 'has "St. Mary\'s"',
        "a badge that says zoe": 'has "Zoë"',
        "an arm with tattoos": 'has "tattoo"',
    }
    objection = CaptionFilter(policy, torch.device("cpu")).objection
    assert {caption: objection(caption) for caption in expected} == expected


@pytest.mark.parametrize(
    ("operation", "change", "policy", "cause"),
    [
        ("train", {"blueprint": {"architecture": "hf-hub:someone/model"}}, {}, "model"),
        ("train", {"blueprint": {"architecture": "local-dir:/some/folder"}}, {}, "model"),
        ("train", {"blueprint": {"architecture": "../resnet18"}}, {}, "model"),
        ("train", {}, {"models": ["resnet18"]}, "model"),
        ("train", {"data": {"train": "/some/folder"}}, {}, "call"),
        ("join", {"settings": {"data.train": "/some/folder"}}, {}, "call"),
        ("join", {"settings": {"model.code": "os:system"}}, {}, "call"),
        ("join", {"settings": {"captioner": {"model": "/some/folder"}}}, {}, "call"),
        ("join", {"settings": {"method": "os.system"}}, {}, "call"),
        ("join", {"blueprint": {"kind": "os.system"}}, {}, "call"),
        ("join", {"blueprint": None}, {}, "call"),
        ("restock", {}, {}, "call"),  # its request has no images
        ("upload_images", {}, {}, "call"),
    ],
)
def test_a_site_follows_no_path_and_runs_no_code_from_outside(
    ask, operation, change, policy, cause
):
    config, _ = offer()
    with pytest.raises(RefusalError) as refusal:
        ask(operation, merge(config, change), **policy)
    assert refusal.value.cause == cause


@pytest.mark.parametrize("recipe", ["scaffold", "flick", "best", "hpfl", "fedmgp"])
def test_a_site_is_told_all_that_the_runs_methods_read_and_defaults_none_of_it(recipe):
    unusual = ["seed=7", "training.augmentation.flip=0.3"]
    settings = resolve(["demo", recipe], None, [*OVER_SITES, *unusual, "server.max_count=77"])
    config = RunConfig.of(load(settings))
    at_the_site = settings_for(config, open_policy(), "here")
    read = {key for key in fields() if settings.reads(key)} - keys_with(Role.LOCAL)
    assert {"seed", "training.augmentation.flip"} <= read <= config.settings.keys()
    differing = {key for key in read if value_of(at_the_site, key) != value_of(settings, key)}
    assert differing <= {"privacy.planned_rounds"}  # which only the coordinator can work out
    assert "server.max_count" not in config.settings  # it would tell a liar how far to go

    for key in config.settings:
        rest = {other: value for other, value in config.settings.items() if other != key}
        with pytest.raises(RefusalError):
            settings_for(config.model_copy(update={"settings": rest}), open_policy(), "here")


def test_a_model_that_the_policy_does_not_know_never_enters_a_sites_settings():
    wishes = dict.fromkeys(("captioner", "scorer", "language_model"), "/some/folder")
    settings = settings_for(RunConfig(**offer()[0] | wishes), open_policy(), "here")
    assert "/some/folder" not in settings.model_dump_json()


@pytest.mark.parametrize(
    ("part", "model"),
    [
        ("captioner", "HuggingFaceTB/SmolVLM-256M-Instruct"),
        ("scorer", "google/siglip-base-patch16-224"),
        ("scorer", "openai/clip-vit-base-patch16"),
    ],
)
def test_a_site_takes_a_known_model_that_the_run_wishes_for(part, model):
    settings = settings_for(RunConfig(**offer()[0] | {part: model}), open_policy(), "here")
    assert getattr(settings, part).model == model


def test_a_pickle_a_huge_request_and_a_path_in_a_call_do_nothing(consortium, data, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    box = consortium.site("chalk", data, max_megabytes=1).box
    peer, (config, _) = Peer(consortium.store("coordinator", box.url[5:]), 60, 60), offer()
    for content, why in ((pickle.dumps(Trap()), "not understand"), (bytes(10**6 + 1), "that size")):
        request = Outgoing(RUN, 1, "train", config, content)
        with peer.calling(request) as pending, pytest.raises(NoAnswerError, match=why):
            peer.receive(pending, 1000, Cancellation())
    before = snapshot(tmp_path)
    call = {"id": f"../../x-{RUN}", "round": 1, "operation": "restock", "terms": config}
    box.write("calls/x.json", json.dumps(call | {"digest": RUN, "shared": False}).encode())
    eventually(lambda: not box.exists("calls/x.json"))
    assert snapshot(tmp_path) == before
    assert not (tmp_path / "sprung").exists()


def test_the_preview_shows_what_would_leave_and_needs_no_connection(fedfill, data, tmp_path):
    first = min((data / "one").iterdir())
    first.rename(first.with_name(f"{HOSTILE}.png"))
    policy = tmp_path / "site.yaml"
    policy.write_text("captions:\n  model: pocket:captioner\n  deny: [seven]\n")
    options = ["--name", "chalk", "--data", data, "--policy", policy, "--home", tmp_path / "home"]
    status, out, _ = fedfill("site", *options, "--preview")
    page = (tmp_path / "home/preview.html").read_text()
    assert (status, page.count("<figure>")) == (0, 36)
    assert 0 < out.count('has "seven"') == page.count("Held back") < 36
    assert "<img src=x" not in page
    assert not (tmp_path / "home/sent.log").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--name chalk", "--exchange or FEDFILL_EXCHANGE"),
        ("--name ../up --preview", "letters, digits"),
        ("--name chalk --preview --set captions.denny=[x]", "Did you mean captions.deny?"),
        ("--name chalk --preview --policy none.yaml", "none.yaml does not exist"),
        (f"--name sign --exchange s3://{EXCHANGE}", "S3 refused"),
    ],
)
def test_a_site_that_is_set_up_wrongly_says_how(
    fedfill, consortium, data, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    keys_of_another = consortium.store("site-chalk", EXCHANGE).s3
    monkeypatch.setattr("fedfill.storage.store.default_s3", lambda: keys_of_another)
    status, _, complaint = fedfill("site", "--data", data, *options.split())
    assert (status, message in complaint) == (2, True)
