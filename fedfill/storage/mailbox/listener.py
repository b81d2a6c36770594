"""A peer's side of its mailbox: beat, fetch a call, answer it."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from fedfill.base.errors import InputError
from fedfill.storage.mailbox import protocol
from fedfill.storage.mailbox.protocol import (
    ANSWERS,
    CALLS,
    Answer,
    Call,
    Cause,
    Heartbeat,
    envelope,
    payload,
)
from fedfill.storage.message import Message
from fedfill.storage.s3 import UnreachableError
from fedfill.storage.store import MissingError, Store, TooLargeError

QUICKEST_POLL, SLOWEST_POLL = 0.1, 5.0
TIDY_SECONDS = 24 * 3600
MAX_REQUEST_BYTES = 2 * 10**9

logger = logging.getLogger(__name__)


class RefusalError(Exception):
    """The cause goes to the coordinator. The explanation stays on this machine."""

    def __init__(self, cause: Cause, explanation: str) -> None:
        super().__init__(explanation)
        self.cause = cause


@dataclass
class Listener:
    box: Store
    shared: Store
    respond: Callable[[Call, Message], Message]
    # Is shown each answer before it leaves. If it raises, nothing does.
    record: Callable[[Call, Answer, Message], None] = lambda *_: None
    offer: dict[str, Any] = field(default_factory=dict)
    most_bytes: int = MAX_REQUEST_BYTES
    ended: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self._heartbeat = Heartbeat(
            version=protocol.VERSION,
            protocol=protocol.PROTOCOL,
            process=secrets.token_hex(8),
            offer=self.offer,
        )
        self._last_complaint = ""
        self._uncollected: tuple[float, list[str]] = time.monotonic(), []

    def listen(self) -> None:
        """Until `ended` is set. Outages are sat out, however long; wrong keys are an error."""
        last_call = time.monotonic()
        beating = threading.Thread(target=self._keep_beating, daemon=True)
        self.beat()
        beating.start()
        logger.info("%s is listening at %s.", self.box.name, self.box.url)
        try:
            while not self.ended.is_set():
                try:
                    if self.take_call():
                        last_call = time.monotonic()
                    self._tidy()
                except UnreachableError as error:
                    self._complain(str(error))
                idle = time.monotonic() - last_call
                self.ended.wait(min(QUICKEST_POLL + idle / 30, SLOWEST_POLL))
        finally:
            self.ended.set()

    def _keep_beating(self) -> None:
        while not self.ended.wait(protocol.HEARTBEAT_SECONDS):
            with suppress(InputError):  # the main loop meets the same fault, and deals with it
                self.beat()
                notice = self.box.read(protocol.NOTICE_FILE, 1000)
                self._complain(notice.decode(errors="replace"))
                self.box.discard(protocol.NOTICE_FILE)

    def beat(self) -> None:
        self.box.save(
            protocol.HEARTBEAT_FILE, self._heartbeat.model_copy(update={"time": time.time()})
        )

    def _tidy(self) -> None:
        """Answers hold captions or prompts, so those of a coordinator that died must not stay."""
        when, names = self._uncollected
        if time.monotonic() - when > TIDY_SECONDS:
            for name in names:
                self.box.discard(f"{ANSWERS}/{name}")
            self._uncollected = time.monotonic(), (self.box / ANSWERS).names()

    def take_call(self) -> bool:
        """Answer one, if any is waiting."""
        waiting = [name for name in (self.box / CALLS).names() if name.endswith(".json")]
        if not waiting:
            return False
        key = f"{CALLS}/{waiting[0]}"
        try:
            call = Call.model_validate_json(self.box.read(key, protocol.MAX_ENVELOPE_BYTES))
            self._heartbeat.busy_with = call.id
            self._answer(call, key)
        except MissingError:
            pass  # it was withdrawn
        except (TooLargeError, ValidationError):
            self._complain("Ignored a malformed call.")
        finally:
            self._heartbeat.busy_with = None
        self.box.discard(key)  # only now, so that a restart takes an interrupted call up again
        return True

    def _answer(self, call: Call, key: str) -> None:
        reply, refusal = Message(), None
        try:
            reply = self._attempt(call, self._request(call))
        except RefusalError as error:
            refusal = error.cause
            self._complain(f"Refused to {call.operation}. {error}")
        if not self.box.exists(key):
            logger.warning("The call to %s was withdrawn before it was done.", call.operation)
            return
        content = reply.to_bytes()
        digest = protocol.digest_of(content)
        answer = Answer(call=call.id, digest=digest, refusal=refusal)
        self.record(call, answer, reply)
        self.box.write(payload(ANSWERS, call.id), content)
        self.box.save(envelope(ANSWERS, call.id), answer)

    def _request(self, call: Call) -> Message:
        if call.protocol != (own := self._heartbeat.protocol):  # it was made before an upgrade
            advice = protocol.who_must_upgrade(self.box.name, own, call.protocol)
            raise RefusalError("call", f"{self.box.name} {advice}.")
        place, key = self.box, payload(CALLS, call.id)
        if call.shared:
            place, key = self.shared, protocol.shared_payload(call.run, call.digest)
        try:
            content = place.read(key, self.most_bytes)
            if protocol.digest_of(content) != call.digest:
                raise ValueError("it differs from its digest")
            return Message.from_bytes(content)
        except TooLargeError as error:
            raise RefusalError("size", str(error)) from None
        except ValueError as error:
            raise RefusalError("call", f"The request is damaged: {error}") from None

    def _attempt(self, call: Call, request: Message) -> Message:
        try:
            return self.respond(call, request)
        except RefusalError:
            raise
        except InputError as error:
            raise RefusalError("failure", f"{error} {error.detail}") from None
        # No request may end an unattended process.
        except Exception as error:
            raise RefusalError("failure", f"{type(error).__name__}: {error}") from None

    def _complain(self, text: str) -> None:
        if text != self._last_complaint:
            logger.warning(text)
        self._last_complaint = text
