"""Small conveniences that several test modules use."""

import os
import shutil

import pytest


def weights_of(run):
    return (run / "model" / "model.safetensors").read_bytes()


def as_options(assignments):
    return [part for assignment in assignments for part in ("--set", assignment)]


def write_folders(root, entries, domains=False):
    for index, entry in enumerate(entries):
        folder = root / (entry.domain if domains else "") / entry.label
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{index}.png").write_bytes(entry.content)
    return root


def program(name):
    """The path of an outside program. CI must have it; elsewhere the test is skipped."""
    if path := shutil.which(name):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
