"""A site or a worker as the coordinator sees it. Nothing that it writes is taken on trust."""

import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, TypeVar

from pydantic import ValidationError

from fedfill.base.cancellation import Cancellation
from fedfill.base.threads import in_order
from fedfill.storage.mailbox.protocol import (
    ANSWERS,
    CALLS,
    CAUSES,
    HEARTBEAT_FILE,
    MAX_ENVELOPE_BYTES,
    NAME_PATTERN,
    NOTICE_FILE,
    PROTOCOL,
    VERSION,
    Answer,
    Call,
    Heartbeat,
    digest_of,
    envelope,
    payload,
    who_must_upgrade,
)
from fedfill.storage.s3 import CONNECTIONS
from fedfill.storage.store import MissingError, Store, TooLargeError

QUICKEST_POLL, SLOWEST_POLL = 0.1, 2.0

Result = TypeVar("Result")


class NoAnswerError(Exception):
    """The message completes a sentence that starts with the peer's name."""


@dataclass(frozen=True)
class Outgoing:
    run: str
    round: int
    operation: str
    config: dict[str, Any]
    content: bytes
    shared: bool = False  # if so, the caller has put the content in the shared folder

    @cached_property
    def digest(self) -> str:
        return digest_of(self.content)


@dataclass(frozen=True)
class Pending:
    call: Call
    sent: float


class Peer:
    def __init__(self, box: Store, silence: float, deadline: float) -> None:
        self.name, self._box = box.name, box
        self._silence, self._deadline = silence, deadline
        self.heartbeat: Heartbeat | None = None
        self._heard = 0.0
        self._overdue: str | None = None
        self._open: set[str] = set()  # the ids of the calls that have not been withdrawn

    def trouble(self) -> str | None:
        """Why it cannot be called just now."""
        beat = self.heartbeat
        with suppress(MissingError, TooLargeError, ValidationError):
            beat = Heartbeat.model_validate_json(self._box.read(HEARTBEAT_FILE, MAX_ENVELOPE_BYTES))
        if beat is None:
            return "has no readable heartbeat"
        if beat != self.heartbeat:
            # Its own clock dates only the first heartbeat that we see.
            age = 0 if self.heartbeat else max(0, time.time() - beat.time)
            self.heartbeat, self._heard = beat, self._box.clock() - age
        if self._box.clock() - self._heard > self._silence:
            return f"is down: no heartbeat for {self._silence:g} s"
        if beat.protocol != PROTOCOL:
            reason = who_must_upgrade(self.name, beat.protocol, PROTOCOL)
            reason += f" (it has fedfill {beat.version}, and the coordinator {VERSION})"
            self._box.write(NOTICE_FILE, f"Refused: {self.name} {reason}.".encode())
            return f"is refused: it {reason}"
        if beat.busy_with and beat.busy_with == self._overdue:
            return "is still busy with a step that missed its deadline"
        return None

    @contextmanager
    def calling(self, request: Outgoing) -> Iterator[Pending]:
        """However the block ends, the call is then withdrawn and its reply deleted."""
        pending = self.send(request)
        try:
            yield pending
        finally:
            self.withdraw(pending.call)

    def send(self, request: Outgoing) -> Pending:
        call = Call(
            protocol=PROTOCOL,
            id=f"{request.run}-{secrets.token_hex(8)}",
            round=request.round,
            operation=request.operation,
            digest=request.digest,
            shared=request.shared,
            terms=request.config,
        )
        if not call.shared:
            self._box.write(payload(CALLS, call.id), request.content)
        self._box.save(envelope(CALLS, call.id), call)
        self._open.add(call.id)
        return Pending(call, self._box.clock())

    def withdraw(self, call: Call) -> None:
        self._open.discard(call.id)
        for folder, part in product((CALLS, ANSWERS), (envelope, payload)):
            if not (call.shared and (folder, part) == (CALLS, payload)):
                self._box.discard(part(folder, call.id))

    def receive(self, pending: Pending, most_bytes: int, cancellation: Cancellation) -> bytes:
        while (reply := self._reply(pending.call, most_bytes)) is None:
            waited = self._box.clock() - pending.sent
            if pending.call.id not in self._open:  # whoever waited for this thread has given up
                raise NoAnswerError("was no longer asked")
            if trouble := self.trouble():
                raise NoAnswerError(trouble)
            if waited > self._deadline:
                self._overdue = pending.call.id
                raise NoAnswerError(f"missed the deadline of {self._deadline:g} s")
            cancellation.sleep(min(QUICKEST_POLL + waited / 20, SLOWEST_POLL))
        return reply

    def sweep(self, run: str) -> int:
        """Clear what is left of a run's earlier calls, and return how many answers that was."""
        left = [key for key in self._box.files() if re.match(rf"({CALLS}|{ANSWERS})/{run}-", key)]
        for key in left:
            self._box.discard(key)
        return sum(key.startswith(ANSWERS) and key.endswith(".json") for key in left)

    def _reply(self, call: Call, most_bytes: int) -> bytes | None:
        content = None
        try:
            with suppress(MissingError):
                content = self._box.read(envelope(ANSWERS, call.id), MAX_ENVELOPE_BYTES)
            if content is None:
                return None
            answer = Answer.model_validate_json(content)
            if answer.call != call.id:
                raise NoAnswerError("repeated its reply to another call")
            if answer.refusal:
                raise NoAnswerError(CAUSES[answer.refusal])
            reply = self._box.read(payload(ANSWERS, call.id), most_bytes)
        except TooLargeError:
            raise NoAnswerError("sent too large a reply") from None
        except (MissingError, ValidationError):
            raise NoAnswerError("sent a malformed reply") from None
        if digest_of(reply) != answer.digest:
            raise NoAnswerError("sent a damaged reply")
        return reply


class Peers(dict[str, Peer]):
    """Those with a mailbox in a folder, by name. Having keys to a mailbox is what admits one."""

    def __init__(self, folder: Store, silence: float, deadline: float) -> None:
        self.folder, self._limits = folder, (silence, deadline)

    def discover(self) -> list[Peer]:
        new = [n for n in self.folder.names() if n not in self and re.fullmatch(NAME_PATTERN, n)]
        for name, beats in at_once(lambda n: (self.folder / n).exists(HEARTBEAT_FILE), new).items():
            if beats:
                self[name] = Peer(self.folder / name, *self._limits)
        return [self[name] for name in sorted(self)]

    def troubles(self) -> dict[str, str | None]:
        """Of every peer that has a mailbox by now."""
        return at_once(lambda name: self[name].trouble(), [peer.name for peer in self.discover()])

    @contextmanager
    def calling(self, requests: Mapping[str, Outgoing]) -> Iterator[dict[str, Pending]]:
        """As `Peer.calling`, for many."""
        sent: dict[str, Pending] = {}
        try:
            at_once(lambda name: sent.setdefault(name, self[name].send(requests[name])), requests)
            yield sent
        finally:
            at_once(lambda name: self[name].withdraw(sent[name].call), sent)


def at_once(work: Callable[[str], Result], names: Iterable[str]) -> dict[str, Result]:
    """By name, in their order. A request to a mailbox is nearly all waiting."""
    names = list(names)
    results = in_order(work, names, CONNECTIONS) if names[1:] else map(work, names)
    return dict(zip(names, results, strict=True))
