"""FedTextGrad through its flow. Scripted models give counts and faults; a real one runs too."""

import json
import re
import threading
from collections import defaultdict
from itertools import count
from types import SimpleNamespace

import dvc.api
import pytest
import torch
from werkzeug import Response

from fedfill import InputError
from fedfill.data.entry import Entry
from fedfill.methods.fedtextgrad import client, tutor
from fedfill.methods.fedtextgrad.records import Details, Version
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import resolve
from fedfill.settings.generation import PromptSettings
from fedfill.storage.store import Store
from fedfill.synthesis.backends import Backends
from fedfill.synthesis.language.account import Account, Ask
from fedfill.synthesis.language.local import LocalModel
from fedfill.synthesis.language.model import CUT, TOO_LONG, Reply
from fedfill.synthesis.language.remote import RemoteModel
from tests.consortium import MEETING
from tests.helpers import HOSTILE, as_options

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEN_WORDS = (
    "fedtextgrad.prompt=Add up the two numbers",
    "fedtextgrad.format_rule=End with a short answer.",
)


class Scripted:
    """Right where `knows(prompt, question)`. Every other reply is new, so none is cached."""

    name, batch_size, concurrency, context = "scripted", 1, 1, None
    thinking_tokens = 0

    def __init__(self):
        self.asks, self._serial = [], count()
        self.knows = lambda prompt, question: True
        self.rewrite = lambda serial: f"<prompt>Edit {serial}.</prompt>"

    def count_tokens(self, text):
        return len(text.split())

    def reply(self, chats):
        self.asks += (asks := [SimpleNamespace(**dict(chat.turns)) for chat in chats])
        return [Reply(text=self._text(ask), input_tokens=100, output_tokens=10) for ask in asks]

    def _text(self, ask):
        serial = next(self._serial)
        if ask.system == tutor.WRITER:
            return self.rewrite(serial)
        if ask.system == tutor.JUDGE:
            return "Yes." if "Answer: 0" not in ask.user else "No."
        if ask.system == tutor.CRITIC:
            return f"Feedback {serial}."
        total = sum(map(int, re.findall(r"\d+", ask.user)))
        return f"Try {serial}.\nAnswer: {total if self.knows(ask.system, ask.user) else 0}"


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(Backends, "language_model", lambda *_: scripted)
    return (scripted := Scripted())


@pytest.fixture
def sums(tmp_path):
    rows = [{"input": f"What is the sum of {n} and 1000?", "target": n + 1000} for n in range(200)]
    (file := tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return [
        f"data.train={file}",
        "data.test_fraction=0.2",
        "data.validation_fraction=0.2",
        "subflows=false",
        "tasks=false",
    ]


@pytest.fixture
def improve(prefect_api, fedfill, sums, tmp_path):
    def improve(*assignments, recipe="fedtextgrad", out="run"):
        options = as_options([*sums, "rounds=1", "history.enabled=false", *assignments])
        status, _, complaint = fedfill(
            "run", "--preset", "bbh", "--preset", recipe, *options, "--out", tmp_path / out
        )
        assert status == 0, complaint
        return RunFolder(tmp_path / out)

    return improve


def one_step(model, tmp_path, *assignments):
    settings = resolve(["bbh"], None, assignments)
    backends = Backends(settings, None, None, None)
    batch = [Entry("", f"What is the sum of {n} and 10?".encode(), str(n + 10)) for n in (1, 2, 3)]
    helper = tutor.Tutor(settings, backends, Account.open(Store(tmp_path), 1, None))
    return client.step(helper, "Old.", batch, [each.content.decode() for each in batch], "Old.")


def texts(folder, number):
    return folder.round(number).load("prompts.json", Version)


@pytest.mark.parametrize(
    ("before", "after", "rule", "kept"),
    [
        (2, 1, "no_worse", False),
        (2, 2, "no_worse", True),
        (2, 2, "strict", False),
        (3, 3, "no_worse", True),
        (3, 3, "strict", True),
    ],
)
def test_a_step_takes_13_calls_and_keeps_or_restores_the_prompt(
    model, tmp_path, before, after, rule, kept
):
    model.knows = lambda prompt, text: (
        int(text.split()[5]) <= (before if prompt == "Old." else after)
    )
    prompt, outcome = one_step(model, tmp_path, f"fedtextgrad.acceptance={rule}")
    assert (prompt != "Old.", outcome) == (kept, "accepted" if kept else "worse")
    assert len(model.asks) == 13


@pytest.mark.parametrize(
    ("rewrite", "outcome", "calls"),
    [
        ("Be careful.</prompt>", "malformed", 11),
        ("<prompt></prompt>", "malformed", 11),
        (f"<prompt>{'word ' * 5000}</prompt>", "too long", 10),
        ("<prompt>The SUM of 2 and 10 is 12.</prompt>", "quoted an example", 10),
    ],
    ids=range(4),
)
def test_a_faulty_rewrite_leaves_the_prompt_as_it_was(model, tmp_path, rewrite, outcome, calls):
    model.rewrite = lambda serial: rewrite
    assert one_step(model, tmp_path) == ("Old.", outcome)
    assert len(model.asks) == calls


def test_a_judge_scores_in_place_of_the_parser(model, tmp_path):
    model.knows = lambda prompt, text: prompt == "Old."
    assert one_step(model, tmp_path, "fedtextgrad.scoring=judge") == ("Old.", "worse")
    assert sum(ask.system == tutor.JUDGE for ask in model.asks) == 6


def test_a_round_makes_118_calls_besides_validation_and_none_twice(model, improve):
    folder = improve("fedtextgrad.merge=uid")
    held_back = sum(held.validation for held in folder.holdings().values())
    assert Details(**folder.manifest(1).details).writing.requests == 118 + 2 * held_back
    (merging,) = [ask.user for ask in model.asks if "Merge these" in ask.user]
    assert "uniform information density" in merging
    assert all(upload in merging for upload in texts(folder, 1).uploads.values())
    bought, summary = len(model.asks), folder.summary()
    assert summary["llm_requests"] == bought
    folder.discard("rounds/0001/manifest.json")  # as a kill just before the commit leaves it
    folder.discard("summary.json")
    again = improve("fedtextgrad.merge=uid").summary()
    assert (len(model.asks), again["llm_requests"]) == (bought, bought)


def test_concatenation_grows_threefold_until_it_no_longer_fits(model, improve):
    still = [*TEN_WORDS, "fedtextgrad.steps=0", "rounds=4", "fedtextgrad.max_prompt_tokens=300"]
    folder = improve(*still, "fedtextgrad.merge=concatenate", "history.enabled=true")
    assert [len(texts(folder, n).after.split()) for n in (1, 2, 3, 4)] == [30, 90, 270, 270]
    assert "too long" in folder.manifest(4).incidents[0]
    stored = dvc.api.read("rounds/0002/prompts.json", f"{folder.url}/history", "round-2")
    assert json.loads(stored)["after"] == texts(folder, 2).after
    short = ["rounds=2", "fedtextgrad.steps=1", "fedtextgrad.max_prompt_tokens=22"]
    folder = improve(
        *TEN_WORDS,
        *short,
        "fedtextgrad.merge=concatenate_until",
        "clients.count=4",
        "clients.per_round=4",
        out="b",
    )
    assert folder.manifest(1).details["merging"] == "summarised"


def test_the_merge_gets_every_accepted_edit_and_the_best_prompt_is_exported(model, improve):
    edits = iter([f"Good {HOSTILE}", "Bad one", "Good two", *["Neutral"] * 3])
    model.rewrite = lambda serial: f"<prompt>{next(edits)}</prompt>"
    # Each client's neutral edit passes, and together they do harm.
    model.knows = lambda prompt, text: "Bad" not in prompt and prompt.count("Neutral") < 2
    chosen = ["fedtextgrad.merge=concatenate", "fedtextgrad.steps=1", "workers=1", "rounds=2"]
    folder = improve(*chosen, "sharing.captions=true")
    first, summary = texts(folder, 1), folder.summary()
    assert [word in first.after for word in (HOSTILE, "Good two", "Bad")] == [True, True, False]
    assert texts(folder, 2).before == first.after
    assert summary["last_accuracy"] == 0
    assert summary["accuracy"] == summary["initial_accuracy"] == 1
    assert folder.read("model/prompt.txt").decode() == first.before
    page = folder.read("report.html").decode()
    assert "<ins>Good &lt;img" in page
    assert "<img src=x" not in page


def test_all_tasks_are_validated_and_tested_with_the_exported_prompt(model, improve, tmp_path):
    (tasks := tmp_path / "tasks").mkdir()
    for name, offset in (("small", 100), ("large", 5000)):
        rows = (f"{name} {n + offset}?,{n + offset}" for n in range(40))
        (tasks / f"{name}.csv").write_text("\n".join(["input,target", *rows]))
    model.knows = lambda prompt, text: "Edit" in prompt and "small" in text
    folder = improve(
        f"data.train={tasks}",
        "clients.partition=natural",
        "clients.per_round=2",
        "fedtextgrad.steps=1",
    )
    summary = folder.summary()
    assert {name: each["accuracy"] for name, each in summary["by_domain"].items()} == {
        "small": 1,
        "large": 0,
    }
    assert set(summary["by_client"]) == {"small", "large"}
    assert summary["initial_accuracy"] == 0 < summary["gain_interval"][0]
    small, large = (folder.holdings()[name].validation for name in ("small", "large"))
    assert summary["initial_validation_accuracy"] == 0
    assert summary["validation_accuracy"] == small / (small + large)
    assert folder.read("model/prompt.txt").decode() == texts(folder, 1).after


def test_a_budget_is_never_passed_and_leaves_enough_for_a_test(model, improve):
    summary = improve("rounds=5", "budget.max_tokens=30000").summary()
    assert 110 * len(model.asks) == summary["llm_input_tokens"] + summary["llm_output_tokens"]
    assert 0 < 110 * len(model.asks) <= 30_000
    assert (summary["budget_spent"], summary["scored_on"]) == ("max_tokens", "test")
    assert summary["rounds"] < 5


def test_a_purge_leaves_a_run_that_is_whole_and_goes_on(model, improve, fedfill):
    own = ["fedtextgrad.steps=1", "history.enabled=true"]
    folder = improve(*own)
    purged, *others = texts(folder, 1).uploads
    for command in (("pool", "purge", folder.url, purged), ("verify", folder.url)):
        status, *said = fedfill(*command)
        assert (status, "damaged" in "".join(said)) == (0, False), said
    assert list(texts(folder, 1).uploads) == others
    assert improve(*own, "rounds=2").summary()["rounds"] == 2


def test_the_baselines_stand_beside_it(model, prefect_api, fedfill, sums, tmp_path):
    options = ["--preset", "bbh", *as_options([*sums, "rounds=1", "history.enabled=false"])]
    model.knows = lambda prompt, text: "Edit" in prompt
    status, output, _ = fedfill("compare", *options, "--seed", 0, "--out", tmp_path / "all")
    assert (status, "+100.0 points against its first prompt" in output) == (0, True)
    alone = json.loads((tmp_path / "all/runs/textgrad-local-0/model/model.json").read_text())
    assert len(set(alone["own_prompts"].values())) == 3
    assert list(RunFolder(tmp_path / "all/runs/textgrad-central-0").holdings()) == ["everyone"]
    assert "requests" in fedfill("check", *options)[1]
    folder = tmp_path / "all/runs/fedtextgrad-0"
    assert "has no pool" in fedfill("pool", "list", folder)[2]
    assert "holds a system prompt" in fedfill("predict", folder, tmp_path)[2]


def test_sites_send_prompts_and_counts_but_no_question(
    model, consortium, improve, fedfill, sums, tmp_path
):
    options = ["--preset", "bbh", *as_options(sums)]
    assert fedfill("site-data", tmp_path / "split", *options)[0] == 0
    model.rewrite = lambda serial: "<prompt>What is the sum of these?</prompt>"
    for data in (tmp_path / "split/sites").iterdir():
        consortium.site(data.name, data)
    summary = improve(*MEETING, "fedtextgrad.steps=1").summary()
    assert (summary["steps"], summary["scored_on"]) == ({"quoted an example": 3}, "validation")
    assert "prompt:" in consortium.log("client-00")
    assert "sum of" not in consortium.log("client-00")


def test_a_site_scores_the_prompt_on_its_test_part_and_rewrites_from_enough_questions(
    model, consortium, improve, sums, tmp_path
):
    consortium.site("chalk", tmp_path / "sums.jsonl", least_count=10, split={"test": 0.2})
    run = improve(*MEETING, "clients.per_round=1", "fedtextgrad.steps=1")
    summary, held = run.summary(), run.holdings()["chalk"]
    assert (summary["scored_on"], summary["count"]) == ("test", held.test)
    assert summary["by_client"]["chalk"][1] == held.validation != held.test
    lessons = next(ask.user for ask in model.asks if ask.system == tutor.WRITER)
    assert lessons.count("What is the sum") == 10


def test_only_a_site_chooses_the_critic_that_sees_its_questions(
    consortium, improve, monkeypatch, tmp_path
):
    models = defaultdict(Scripted)
    monkeypatch.setattr(Backends, "language_model", lambda _, name, *__: models[name])
    consortium.site("chalk", tmp_path / "sums.jsonl", language_model={"critic_model": "own"})
    improve(*MEETING, "clients.per_round=1", "fedtextgrad.steps=1", "fedtextgrad.critic_model=far")
    assert {ask.system for ask in models["own"].asks} == {tutor.CRITIC, tutor.WRITER}
    assert not models["far"].asks


def test_an_endpoint_gets_concurrent_requests_and_its_faults_are_named(tmp_path):
    from pytest_httpserver import HTTPServer

    together = threading.Barrier(4, timeout=60)

    def answer(request):
        together.wait()
        if (text := request.json["messages"][1]["content"]) == "long":
            return Response('{"error": {"message": "maximum context length"}}', 400)
        choice = {
            "message": {"content": text},
            "finish_reason": "length" if text == "cut" else "stop",
        }
        return Response(json.dumps({"choices": [choice]}), content_type="application/json")

    with HTTPServer("127.0.0.1", threaded=True) as server:
        server.expect_request("/v1/models").respond_with_json({})
        server.expect_request("/v1/chat/completions").respond_with_handler(answer)
        chat = RemoteModel(PromptSettings(base_url=server.url_for("/v1")), "any")
        asks = [
            Ask(model="any", system="", user=u, max_tokens=5) for u in ("ok", "cut", "", "long")
        ]
        replies = Account.open(Store(tmp_path), 1, None).ask(chat, asks)
        sent = [request.json for request, _ in server.log if request.method == "POST"]
    assert [reply.fault for reply in replies] == [None, CUT, "empty", TOO_LONG]
    assert {(each["temperature"], each["top_p"], each["seed"]) for each in sent} == {(0, 0.99, 0)}


def test_after_a_cut_the_critic_is_asked_for_fewer_words(model, tmp_path):
    requests = []
    model.reply = lambda chats: requests.append(chats[0].turns[1][1]) or [Reply(fault=CUT)]
    large = [
        "prompts.attempts=3",
        "fedtextgrad.small_critic=false",
        "fedtextgrad.critic_tokens=400",
    ]
    settings = resolve(["bbh"], None, large)
    account = Account.open(Store(tmp_path), 1, None)
    helper = tutor.Tutor(settings, Backends(settings, None, None, None), account)
    assert helper.summarise(["One.", "Two."], uniform=False) is None
    assert [re.findall(r"at most (\d+) words", each) for each in requests] == [[], ["100"], ["50"]]


def test_a_real_model_answers_within_its_context():
    chat = LocalModel(SMALLEST, torch.device("cpu"))
    questions = ("What is the capital of France?", "word " * 9000)
    asks = [Ask(model=SMALLEST, system="Be brief.", user=text, max_tokens=12) for text in questions]
    short, long = chat.reply([ask.chat for ask in asks])
    assert "Paris" in short.text
    assert long.fault == TOO_LONG


def test_a_real_model_takes_both_roles(improve):
    tiny = ["data.test_fraction=0.02", "data.validation_fraction=0.02", "clients.per_round=1"]
    tiny += [f"fedtextgrad.{each}" for each in ("steps=1", "batch_size=1", "answer_tokens=16")]
    models = [f"prompts.model={SMALLEST}", f"fedtextgrad.surprisal_model={SMALLEST}"]
    summary = (folder := improve(*tiny, *models)).summary()
    assert sum(summary["steps"].values()) == 1
    manifest, version = folder.manifest(1), texts(folder, 1)
    gained = manifest.accuracy > summary["initial_validation_accuracy"]
    assert folder.read("model/prompt.txt").decode() == (version.after if gained else version.before)
    (cached,) = (folder.client(name) / "cache" for name in manifest.cohort)
    replies = [reply.text for reply in Account.open(cached, 1, None).cache.bought_this_round()]
    for start in (tutor.START_ON_THE_REPLY, tutor.START_ON_THE_PROMPT, tutor.START_OF_A_PROMPT):
        assert any(len(text) > len(start) for text in replies if text.startswith(start)), start
    assert 1 < summary["surprisal"]["mean"] < 15


@pytest.mark.parametrize(
    ("presets", "assignments", "message"),
    [
        ("bbh tuned", [], "text does not go with fedavg"),
        ("bbh", ["data.kind=image"], "need each other"),
        ("bbh", ["prompts.writer=template"], "needs a language model"),
        ("demo fedmgp hpfl", [], "does not go"),
    ],
)
def test_settings_that_do_not_fit_the_method_are_refused(presets, assignments, message):
    with pytest.raises(InputError, match=message):
        resolve(presets.split(), None, assignments)
