"""Releases that share a protocol work together, so nothing that crosses may change within one."""

import hashlib
import json
from dataclasses import is_dataclass
from typing import Annotated, get_args, get_origin, get_type_hints

import pytest
from pydantic import BaseModel

from fedfill.engine.inbox import Delivery
from fedfill.engine.method import method_of
from fedfill.engine.sums import table
from fedfill.engine.transports.protocol import Card, Enrolment, RunConfig, told_to_sites
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import resolve
from fedfill.storage.mailbox import protocol
from fedfill.training.blueprints import Blueprint
from tests.consortium import OVER_SITES
from tests.helpers import SITES

# Never change a released entry: raise PROTOCOL, and put its own in its place.
DIGESTS = {1: "a5fd0ddaf8067655"}
RUNS = {
    "images": ("fedavg", "tuned", "frozen", "best", "flick", "gpt-fl", "hpfl", "fedmgp"),
    "speech": ("best",),
    "bbh": ("fedtextgrad",),
}
ENVELOPES = (protocol.Heartbeat, protocol.Call, protocol.Answer)


def form(kind):
    """Its fields and their types, without the names of our own classes."""
    if get_origin(kind) is Annotated:
        return form(get_args(kind)[0])
    if get_origin(kind):
        return sorted(json.dumps(form(each), sort_keys=True) for each in get_args(kind))
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return {name: form(field.annotation) for name, field in kind.model_fields.items()}
    if is_dataclass(kind):
        return {name: form(each) for name, each in get_type_hints(kind).items()}
    return getattr(kind, "__name__", repr(kind))


def what_crosses(task, recipe):
    settings = resolve([task, recipe], assignments=["data.train=data"])
    crossing = {"settings": sorted(told_to_sites(settings))}
    for secure in (False, True):
        declared = table.declared(method_of(settings).operations(), secure)
        for name, op in (declared | table.answered(declared, secure)).items():
            summed = declared.get(name, op)
            kinds = (op.request, op.reply, summed.request, summed.reply)
            crossing[f"{name}, {secure=}"] = [*map(form, kinds)]
    return crossing


def test_what_crosses_is_as_this_protocol_has_it():
    crossing = {f"{t} {r}": what_crosses(t, r) for t, recipes in RUNS.items() for r in recipes}
    crossing["all"] = [*map(form, (*ENVELOPES, Card, RunConfig, Blueprint, Enrolment, Delivery))]
    digest = hashlib.sha256(json.dumps(crossing, sort_keys=True).encode()).hexdigest()[:16]
    assert {protocol.PROTOCOL: digest} == DIGESTS


def test_other_releases_of_the_protocol_take_part(consortium, train, digits, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        for name, release in zip(SITES[:2], ("0.0.1", "99.0.0+site"), strict=True):
            patch.setattr(protocol, "VERSION", release)
            consortium.site(name, consortium.data(name, digits))
    train(tmp_path / "run", *OVER_SITES, "rounds=1", recipe="fedavg")
    manifest = RunFolder(tmp_path / "run").manifest(1)
    assert (manifest.cohort, manifest.excluded) == (sorted(SITES[:2]), {})
