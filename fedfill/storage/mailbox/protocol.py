"""The files in a peer's mailbox.

A call or an answer is an envelope, ID.json, with its tensors in ID.safetensors. A request for all
sites lies in the exchange's shared folder instead. The coordinator deletes a call's files once it
has the answer or gives up.

Releases work together if they share PROTOCOL. Raise it with any change to what a call, a reply or
a heartbeat holds or means. Every release must keep the heartbeat and the notice readable: they are
how peers learn which of them must upgrade.
"""

import hashlib
import re
from importlib.metadata import version
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, FiniteFloat

from fedfill.base.errors import InputError

VERSION = version("fedfill")
PROTOCOL = 1
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
HEARTBEAT_SECONDS = 2
MAX_ENVELOPE_BYTES = 4_000_000

HEARTBEAT_FILE = "card.json"
NOTICE_FILE = "notice.txt"
CALLS = "calls"
ANSWERS = "answers"

# These become parts of paths, at both ends.
Token = Annotated[str, Field(pattern=r"^[0-9a-f]{8,64}$")]
CallId = Annotated[str, Field(pattern=r"^[0-9a-f]{8,64}-[0-9a-f]{16}$")]
Protocol = Annotated[int, Field(ge=0, lt=10**6)]  # 0 stands for releases that state none

# A peer's own error messages may name its files, so only one of these words leaves it.
Cause = Literal["classes", "data", "model", "call", "size", "policy", "plain", "few", "failure"]
CAUSES: dict[Cause, str] = {
    "classes": "has classes that the run lacks",
    "data": "cannot read its data",
    "model": "does not have the model that was asked for, or does not allow it",
    "call": "does not understand the call",
    "size": "takes no message of that size",
    "policy": "has a policy that forbids this run",
    "plain": "demands secure sums, which this run lacks, unless its policy sets secure.required to"
    " false",
    "few": "has fewer samples to train on than its least_count",
    "failure": "failed, and its own log says why",
}


class Heartbeat(BaseModel):
    """A peer's heartbeat."""

    version: Annotated[str, Field(pattern=r"^[\w.+!-]{1,40}$")]
    protocol: Protocol = 0
    process: str = ""  # another one after each restart
    time: FiniteFloat = 0
    busy_with: str | None = None
    offer: dict[str, Any] = {}  # what a worker draws with, or what a site demands


class Call(BaseModel):
    format: Literal[1] = 1
    protocol: Protocol = 0
    id: CallId
    round: Annotated[int, Field(ge=0, lt=10**6)]
    operation: Annotated[str, Field(pattern=r"^[a-z_]{1,40}$")]
    digest: Token  # of the request
    shared: bool  # whether the request lies in the shared folder, or beside this file
    terms: dict[str, Any]  # for a site, the run's config

    @property
    def run(self) -> str:
        return self.id.partition("-")[0]


class Answer(BaseModel):
    format: Literal[1] = 1
    call: CallId
    digest: Token | None = None  # of the reply beside this file
    refusal: Cause | None = None


def who_must_upgrade(peer: str, own: int, coordinators: int) -> str:
    older = peer if own < coordinators else "the coordinator"
    return f"speaks protocol {own} and the coordinator {coordinators}, so {older} must upgrade"


def require_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InputError(f"The name {name} must be up to 64 letters, digits, - and _.")
    return name


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def envelope(folder: str, call_id: str) -> str:
    return f"{folder}/{call_id}.json"


def payload(folder: str, call_id: str) -> str:
    return f"{folder}/{call_id}.safetensors"


def shared_payload(run: str, digest: str) -> str:
    return f"{run}/{digest}.safetensors"
