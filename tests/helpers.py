"""Small conveniences that several test modules use."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

HOSTILE = "<img src=x onerror=window.hacked=1>{{7*191}}\x1b[2J"
MARKED = ("rounds=3", "prompts.writer=transformers", "flick.retrieval_threshold=1")
SITES = ("chalk", "notepad", "scan", "sign")  # the digits' domains
# A simulation drops the listed classes that its data lacks, and a coordinator cannot.
THREE_CLASSES = (
    "data.classes=null",
    "data.classes={zero: digit zero, one: digit one, seven: digit seven}",
)


def untrained(settings, classes=("zero", "one", "seven"), device="cpu"):
    import torch

    from fedfill.data.classes import ClassMap
    from fedfill.training.blueprints import blueprint_of
    from fedfill.training.classifier import Classifier

    blueprint = blueprint_of(settings, ClassMap(names=tuple(classes)))
    return Classifier.initial(blueprint, settings, torch.device(device))


def mark(client):
    return f"secret{client[-2:]}"


def answering(**answers):
    """A `tamper`, after which simulated clients answer the named operations by these functions."""

    def tamper(run):
        for name, answer in answers.items():
            run.operations[name] = replace(run.operations[name], answer=answer)

    return tamper


def git(*arguments, cwd):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return call("git", *identity, *arguments, cwd=cwd)


def call(*command, cwd=None, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def weights_of(run):
    return (run / "model" / "model.safetensors").read_bytes()


def as_options(assignments):
    return [part for assignment in assignments for part in ("--set", assignment)]


def write_folders(root, entries, domains=False, suffix=".png"):
    for index, entry in enumerate(entries):
        folder = root / (entry.domain if domains else "") / entry.label
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{index}{suffix}").write_bytes(entry.content)
    return root


@contextmanager
def browsing(*arguments, command=("fedfill", "pool", "browse")):
    """Serve the browser, and give its address."""
    as_a_user = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    command = [*command, *arguments]
    with subprocess.Popen(command, env=as_a_user, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.kill()


@contextmanager
def page_at(address):
    """Also checks that the page asked nothing of other hosts, and that no script failed."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        yield page
        own = address.partition("?")[0]
        assert [url for url in requests if not url.startswith((own, "data:"))] == []
        assert errors == []


def program(name):
    """The path of an outside program. CI must have it; elsewhere the test is skipped."""
    if path := shutil.which(name):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
