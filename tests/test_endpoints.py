"""Loopback servers that answer as OpenAI, Azure, Ollama and vLLM are known to."""

import json
import re
from pathlib import Path

import pytest
from openai.types import image_model
from openai.types.shared import chat_model
from werkzeug import Response

from fedfill import InputError
from fedfill.settings import resolve
from fedfill.settings.generation import PromptSettings
from fedfill.storage.store import Store
from fedfill.synthesis.cache import Batch, Cache
from fedfill.synthesis.language.account import Account, Ask
from fedfill.synthesis.language.model import CUT, THINKING_TOKENS
from fedfill.synthesis.language.remote import RemoteModel
from fedfill.synthesis.naming import ClassFinder
from fedfill.synthesis.prompts.writing import Answer, Caption, Prompting
from tests.helpers import git
from tests.test_prompts import (
    CHAT_ROUTE,
    CLASSES,
    chat_requests,
    completion,
    remote_writer,
    write,
)

ROOT = Path(__file__).parents[1]
ASK = Ask(model="any", system="Judge.", user="Is it?", max_tokens=8)


def error(message, status=400, **more):
    return {"error": {"message": message, **more}}, status


def unsupported(name, advice=""):
    return error(f"'{name}' is not supported with this model. {advice}", param=name)


def openai_like(efforts):
    """Unless it is told not to, it thinks for 500 tokens, and takes no sampling options."""

    def answer(body):
        thinks = body.get("reasoning_effort") != "none"
        if "max_tokens" in body:
            return unsupported("max_tokens", "Use 'max_completion_tokens' instead.")
        if body.get("reasoning_effort", "medium") not in efforts:
            return unsupported("reasoning_effort")
        if thinks and (given := sorted(body.keys() & {"temperature", "top_p"})):
            return unsupported(given[0])
        if thinks and body["max_completion_tokens"] < 16:
            return error("Could not finish because max_tokens or model output limit was reached.")
        fits = not thinks or body["max_completion_tokens"] > 500
        reply = completion("Yes") if fits else completion("", "length")
        reply["usage"]["completion_tokens_details"] = {"reasoning_tokens": 500 * thinks}
        return reply, 200

    return answer


def without_reasoning(body):
    if "reasoning_effort" in body:
        return error("Unrecognized request argument supplied: reasoning_effort")
    return completion("Yes"), 200


def ollama_thinking(body):
    reply = completion("Yes") if body["max_tokens"] > 500 else completion("", "length")
    reply["choices"][0]["message"]["reasoning"] = "Let me see"
    return reply, 200


def vllm_without_a_parser(body):
    if body.get("reasoning_effort") == "none":
        return error("('body', 'reasoning_effort'): Input should be 'low', 'medium' or 'high'")
    if body["max_tokens"] > 500:
        return completion("<think>No? Hm.</think>\n\nYes"), 200
    return completion("<think>No?", "length"), 200


@pytest.fixture
def serve(httpserver):
    def serve(answer):
        def handle(request):
            body, status = answer(request.json)
            return Response(json.dumps(body), status, content_type="application/json")

        httpserver.expect_request("/v1/models").respond_with_json({"data": []})
        httpserver.expect_request(CHAT_ROUTE).respond_with_handler(handle)
        return PromptSettings(base_url=httpserver.url_for("/v1"))

    return serve


@pytest.mark.parametrize("cap", [8, 100])
@pytest.mark.parametrize(
    ("server", "thinks"),
    [
        (openai_like({"none", "low", "medium"}), False),
        (openai_like({"low", "medium"}), True),
        (openai_like({"medium"}), True),
        (without_reasoning, False),
        (ollama_thinking, True),
        (vllm_without_a_parser, True),
    ],
)
def test_each_kind_of_model_answers_and_is_learnt_once(httpserver, serve, server, thinks, cap):
    model, chat = RemoteModel(serve(server), "any"), ASK.model_copy(update={"max_tokens": cap}).chat
    (reply,) = model.reply([chat])
    assert (reply.text, reply.fault) == ("Yes", None)
    httpserver.clear_log()
    assert model.reply([chat])[0].text == "Yes"
    (request,) = chat_requests(httpserver)
    caps = [request[key] for key in ("max_tokens", "max_completion_tokens") if key in request]
    assert caps == [cap + THINKING_TOKENS * thinks]


@pytest.mark.parametrize("spare", [-1, 0])
def test_a_model_that_thinks_to_the_end_stays_within_the_allowance(serve, tmp_path, spare):
    def endless(body):
        reply = completion("<think>Hm", "length")
        reply["usage"] = {"prompt_tokens": 60, "completion_tokens": body["max_tokens"]}
        return reply, 200

    account = Account.open(Store(tmp_path), 1, ASK.most_tokens + THINKING_TOKENS + spare)
    replies = account.ask_some(RemoteModel(serve(endless), "any"), [ASK])
    assert [(reply.text, reply.fault) for reply in replies] == [("", CUT)] * (1 + spare)
    assert account.tally().input_tokens + account.tally().output_tokens <= account.allowance


@pytest.mark.parametrize(
    ("is_openai", "cap"), [(True, "max_completion_tokens"), (False, "max_tokens")]
)
def test_only_openai_gets_its_cap_and_what_the_environment_holds_for_it(
    httpserver, serve, monkeypatch, is_openai, cap
):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: private\napi-key: private")
    settings = serve(lambda _: (completion("Yes"), 200))
    if is_openai:
        monkeypatch.setattr("fedfill.settings.generation.OPENAI_URL", settings.base_url)
    RemoteModel(settings, "any").reply([ASK.chat])
    assert {"private" in str(request.headers) for request, _ in httpserver.log} == {is_openai}
    assert [request[cap] for request in chat_requests(httpserver)] == [8]


def test_openais_regions_are_openai_and_lookalikes_are_not():
    hosts = {"eu.api.openai.com": True, "myapi.openai.com": False, "api.openai.com.invalid": False}
    assert {host: PromptSettings(base_url=f"https://{host}").is_openai for host in hosts} == hosts


def test_after_a_cut_less_is_asked_for_under_the_same_cap(httpserver, serve, tmp_path):
    def wordy(body):
        count = json.loads(body["messages"][1]["content"])["count"]
        if count * 100 > body["max_tokens"]:
            return completion('{"prompts": ["a', "length"), 200
        return completion(json.dumps({"prompts": ["a cat"] * count})), 200

    settings = serve(wordy)
    _, tally = write(remote_writer(settings), settings, tmp_path, count=15)
    assert (tally.by_model, tally.faults) == (15, {CUT: 1})
    requests = chat_requests(httpserver)
    assert len({request["max_tokens"] for request in requests}) == 1
    assert ["12 words" in str(request) for request in requests] == [False, True, True]


def test_a_prompt_that_azure_filters_is_counted_and_skipped(serve, tmp_path):
    def azure(body):
        if json.loads(body["messages"][1]["content"])["captions"]:
            return error("The prompt was filtered in this context.", code="content_filter")
        return completion('{"prompts": ["a cat", "two cats"]}'), 200

    settings = serve(azure)
    _, tally = write(remote_writer(settings), settings, tmp_path)
    assert (tally.by_model, tally.faults) == (2, {"refused": 1})


@pytest.mark.parametrize(
    ("status", "code"), [(404, "model_not_found"), (404, None), (400, "model_not_found")]
)
def test_a_model_that_is_gone_names_its_setting(serve, status, code):
    settings = serve(lambda _: error("The model does not exist.", status, code=code))
    with pytest.raises(InputError, match=r"no model by the name in our\.critic"):
        RemoteModel(settings, "gone", "our.critic").reply([ASK.chat])


@pytest.mark.parametrize("echo", [False, True])
def test_blips_stray_words_reach_no_prompt(httpserver, serve, tmp_path, echo):
    texts = ["arafed man with a dog", "there are araffes by a carafe", "arafat's dog"]
    settings = serve(lambda _: (completion("{}"), 200))
    writer, cache = remote_writer(settings), Cache(Store(tmp_path), Batch[Answer], 1)
    prompting = Prompting(
        None if echo else writer, settings, ClassFinder(CLASSES), cache, echo=echo
    )
    prompts, _ = prompting.write(["cat"], 3, [Caption(client="a", text=t) for t in texts], 0, 1)
    seen = str([each.text for each in prompts] if echo else chat_requests(httpserver))
    assert sorted(re.findall(r"\w*araf\w*", seen)) == ["arafat", "carafe"]


def test_no_file_names_a_model_that_openais_library_calls_deprecated():
    notes = (Path(each.__file__).read_text() for each in (chat_model, image_model))
    retired = re.findall(
        r'"([\w.]+-[\w.-]+)"', "".join(n.partition("Deprecated")[2] for n in notes)
    )
    assert "gpt-4o-mini" in retired
    places = "fedfill", "fedfill_cli", "infra", "docs", "README.md", "params.yaml"
    for file in map(ROOT.joinpath, git("ls-files", *places, cwd=ROOT).splitlines()):
        if file.suffix in (".py", ".md", ".yaml", ".jinja"):
            assert not set(re.findall(r"[\w.-]*\w", file.read_text())) & set(retired), file


def test_a_run_without_a_language_model_does_not_depend_on_the_default_one():
    assert not resolve(["speech", "flick"]).reads("prompts.model")
