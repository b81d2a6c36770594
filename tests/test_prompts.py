"""Prompt writers. A scripted endpoint provokes the faults; real models do the rest."""

import json
import socket

import pytest
import torch
from werkzeug import Response

from fedfill import InputError
from fedfill.data.classes import ClassMap
from fedfill.settings import resolve
from fedfill.settings.generation import PromptSettings
from fedfill.storage.store import Store
from fedfill.synthesis.cache import Batch, Cache
from fedfill.synthesis.language.local import LocalModel
from fedfill.synthesis.language.model import Chat
from fedfill.synthesis.language.remote import RemoteModel
from fedfill.synthesis.naming import ClassFinder
from fedfill.synthesis.prompts.endpoint_writer import EndpointWriter
from fedfill.synthesis.prompts.local_writer import LocalWriter
from fedfill.synthesis.prompts.writing import Answer, Caption, Prompting
from tests.conftest import free_port, serving
from tests.gguf_export import export_gguf
from tests.helpers import program

CLASSES = ClassMap(names=("cat", "dog", "hot_dog", "nv"), descriptions={"nv": "skin mole"})
CAPTIONS = [Caption(client="a", text="a pencil sketch of a dog on white paper")]
GOOD = json.dumps({"prompts": ["a cat asleep", "two cats in snow"]})
DEMO = resolve(["demo"])
CHAT_ROUTE = "/v1/chat/completions"


def write(writer, settings, folder, count=2):
    cache = Cache(Store(folder), Batch[Answer], 1)
    prompting = Prompting(writer, settings, ClassFinder(CLASSES), cache)
    return prompting.write(["cat"], count, CAPTIONS, seed=0, number=1)


def remote_writer(settings):
    return EndpointWriter(RemoteModel(settings, settings.model), settings)


def completion(content, finish="stop", refusal=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    return {
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 4},
    }


@pytest.fixture
def endpoint(httpserver, tmp_path):
    httpserver.expect_request("/v1/models").respond_with_json({"data": []})

    def ask(**more):
        settings = PromptSettings(base_url=httpserver.url_for("/v1"), **more)
        return write(remote_writer(settings), settings, tmp_path)

    return ask


def chat_requests(httpserver):
    return [request.json for request, _ in httpserver.log if request.path == CHAT_ROUTE]


@pytest.mark.parametrize(
    ("prompt", "label", "fault"),
    [
        ("Two Cats on a sofa", "cat", None),
        ("a hot-dog with mustard", "hot_dog", None),
        ("a close-up of a skin mole", "nv", None),
        ("a hot dog with mustard", "dog", "does not name its class"),
        ("a catalogue", "cat", "does not name its class"),
        ("a cat chasing a dog", "cat", "names another class"),
        ("", "cat", "empty"),
    ],
)
def test_a_prompt_must_name_its_class_and_no_other(prompt, label, fault):
    assert ClassFinder(CLASSES).fault(prompt, label) == fault


@pytest.mark.parametrize("content", [GOOD, f"```json\n{GOOD}\n```", f"Here:\n```\n{GOOD}```"])
def test_a_good_reply_is_bought_once(httpserver, endpoint, content):
    httpserver.expect_request(CHAT_ROUTE).respond_with_json(completion(content))
    prompts, tally = endpoint()
    assert [prompt.text for prompt in prompts] == ["a cat asleep", "two cats in snow"]
    assert (tally.by_model, tally.input_tokens, tally.output_tokens) == (2, 10, 4)
    assert endpoint() == (prompts, tally)
    (request,) = chat_requests(httpserver)
    assert request["response_format"]["json_schema"]["strict"]
    assert (request["temperature"], "top_p" in request) == (PromptSettings().temperature, False)
    assert json.loads(request["messages"][1]["content"])["captions"] == [CAPTIONS[0].text]


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (completion('{"prompts": ["a cat PARTIAL', finish="length"), "cut at the token limit"),
        (completion('{"prompts": "a cat PARTIAL"}'), "wrong shape"),
        (completion("a cat PARTIAL"), "wrong shape"),
        ({"choices": []}, "wrong shape"),
        ("<html>", "wrong shape"),
        (completion(None), "empty"),
        (completion(None, refusal="I cannot"), "refused"),
        (completion('{"prompts": []}'), "too few prompts"),
        (completion('{"prompts": ["a dog", "a dog"]}'), "does not name its class"),
    ],
)
def test_a_bad_reply_is_retried_named_and_replaced(httpserver, endpoint, tmp_path, reply, fault):
    httpserver.expect_request(CHAT_ROUTE).respond_with_json(reply)
    prompts, tally = endpoint()
    assert [(p.text, p.author) for p in prompts] == [("a photo of a cat", "template")] * 2
    assert (list(tally.faults), tally.by_template) == ([fault], 2)
    assert len(chat_requests(httpserver)) == 3
    assert not any("PARTIAL" in file.read_text() for file in tmp_path.iterdir())


def test_only_what_is_missing_is_asked_for_again_and_extras_are_dropped(httpserver, endpoint):
    for texts in (["a cat", "a dog"], ["a black cat", "a third cat", "a fourth cat"]):
        reply = completion(json.dumps({"prompts": texts}))
        httpserver.expect_oneshot_request(CHAT_ROUTE).respond_with_json(reply)
    assert [prompt.text for prompt in endpoint()[0]] == ["a cat", "a black cat"]
    asked = [json.loads(r["messages"][1]["content"])["count"] for r in chat_requests(httpserver)]
    assert asked == [2, 1]


def test_rate_limits_and_outages_are_waited_out(httpserver, endpoint):
    for status in (429, 503):
        busy = Response(status=status, headers={"retry-after-ms": "5"})
        httpserver.expect_oneshot_request(CHAT_ROUTE).respond_with_response(busy)
    httpserver.expect_request(CHAT_ROUTE).respond_with_json(completion(GOOD))
    assert endpoint()[1].by_model == 2


@pytest.mark.parametrize(
    ("status", "message"), [(401, "did not accept the key in OUR_KEY"), (400, "400")]
)
def test_a_refusal_fails_at_once_without_the_key(
    httpserver, endpoint, monkeypatch, status, message
):
    monkeypatch.setenv("OUR_KEY", "sk-secret")
    body = {"error": {"message": "Incorrect key sk-secret"}}
    httpserver.expect_request(CHAT_ROUTE).respond_with_json(body, status=status)
    with pytest.raises(InputError, match=message) as error:
        endpoint(api_key_env="OUR_KEY")
    assert "sk-secret" not in f"{error.value} {error.value.detail}"
    assert len(chat_requests(httpserver)) == 1


def test_a_missing_key_or_server_is_found_before_any_request(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        settings = PromptSettings(base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}/v1")
        with pytest.raises(InputError, match="does not answer"):
            remote_writer(settings)
        monkeypatch.setattr("fedfill.settings.generation.OPENAI_URL", settings.base_url)
        with pytest.raises(InputError, match="OPENAI_API_KEY is not set"):
            remote_writer(settings)


def test_a_real_llama_cpp_server_returns_the_structure_asked_for(tmp_path):
    port = free_port()
    command = [program("llama-server"), "--host", "127.0.0.1", "--port", str(port), "-c", "2048"]
    model = export_gguf(DEMO.prompts.model, tmp_path / "model.gguf")
    with serving([*command, "-m", model], f"http://127.0.0.1:{port}/health"):
        settings = PromptSettings(base_url=f"http://127.0.0.1:{port}/v1", attempts=5)
        prompts, tally = write(remote_writer(settings), settings, tmp_path / "cache")
    assert len(prompts) == 2
    assert tally.output_tokens > 0
    assert not {"wrong shape", "too few prompts"} & tally.faults.keys()
    # A model this small often misses the subject, but then its reply was read and judged.
    assert tally.by_model or tally.faults.keys() - {"cut at the token limit"}


@pytest.fixture(scope="module")
def local():
    return LocalModel(DEMO.prompts.model, torch.device("cpu"))


def test_the_local_model_is_given_the_subject_and_keeps_the_style(local, tmp_path):
    writer = LocalWriter(local, DEMO.prompts, ClassFinder(CLASSES))
    prompts, _ = write(writer, DEMO.prompts, tmp_path, 3)
    written = [prompt for prompt in prompts if prompt.author == "model"]
    assert {(prompt.given, prompt.text[:5]) for prompt in written} == {("cat,", "cat, ")}
    assert any("sketch" in prompt.text for prompt in written)
    assert all(prompt.captions == CAPTIONS for prompt in written)


def test_a_chat_gets_the_same_answer_in_a_batch_as_alone(local):
    chats = [
        Chat([("user", question)], 8, temperature, seed=3, start="It is")
        for question, temperature in [("What colour is the sea on a calm day?", 0), ("Why?", 0.7)]
    ]
    assert local.reply(chats) == [local.reply([chat])[0] for chat in chats]
