"""Clients on other machines, which come, go and fail. A round goes on with those that answer."""

import logging
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

from pydantic import BaseModel

from fedfill import incidents
from fedfill.data.holdings import Holdings
from fedfill.errors import InputError, bullets
from fedfill.exchange.member import Member, Members, NoAnswerError, Request
from fedfill.exchange.protocol import digest_of, shared_payload
from fedfill.federation import parcels
from fedfill.federation.claims import Claims
from fedfill.federation.round import SHARED, Mail, Round
from fedfill.federation.run import Run
from fedfill.federation.terms import (
    JOIN,
    REMARKS,
    RESTOCK,
    SHARED_FOLDER,
    SILENCES,
    SITES_FOLDER,
    Enrolment,
    NoFields,
    Terms,
)
from fedfill.settings.federation import SiteSettings
from fedfill.storage.message import Message
from fedfill.storage.slugs import slug
from fedfill.storage.store import Store

REPLY_MARGIN_BYTES = 16_000_000  # by which a reply may be larger than its request

logger = logging.getLogger(__name__)


def quorum(run: Run, of_all: bool = False) -> int:
    """The fewest clients that speak for a round's cohort, or `of_all` for the whole federation."""
    clients = run.settings.clients
    if not isinstance(run.transport, Sites):
        return clients.quorum or 1
    known = len(run.transport.known)
    return clients.quorum_of(known if of_all else min(known, clients.per_round))


class Sites:
    def __init__(self, exchange: str, settings: SiteSettings) -> None:
        self._settings, self._shared = settings, Store.at(exchange) / SHARED_FOLDER
        self.members = Members(
            Store.at(exchange) / SITES_FOLDER, settings.silence, settings.deadline
        )
        self.known: set[str] = set()  # to the run, or by their mailbox
        self._claims = Claims()
        self._joined: dict[str, str] = {}  # by name, the site's process that joined
        self._troubles: dict[str, str] = {}
        self._declined: dict[tuple[str, str], float] = {}  # by name and process, when to ask again
        self._news: dict[str, Holdings] = {}
        self._uploaded: set[str] = set()
        self._uploading = threading.Lock()
        self._under_way = False

    def gather(self, at: Round) -> list[str]:
        clients, settings, clock = at.run.settings.clients, self._settings, self._shared.clock
        started, announced = clock(), None
        self._sweep(at.run.id)
        self.known.update(at.run.folder.holdings())
        while len(present := self._roll_call(at)) < clients.per_round:
            waited, needed = clock() - started, quorum(at.run)
            # Sites that start together with the coordinator get a moment to come up.
            if len(present) >= needed and (self._under_way or waited > settings.silence):
                break
            if waited > settings.patience:
                raise InputError(
                    f"{len(present)} sites are ready at {settings.exchange}, and clients.quorum"
                    f" asks for {needed}. Finished rounds are kept."
                    + bullets([f"{name} {why}" for name, why in self._troubles.items()])
                )
            if present != announced:
                logger.info(
                    "Waiting for sites: %d of %d are ready.", len(present), clients.per_round
                )
            announced = present
            at.run.cancellation.sleep(1)
        self._under_way = True
        return present

    def call(self, at: Round, operation: str, requests: Mapping[str, str]) -> Mail:
        requests = {name: key for name, key in requests.items() if name in self._joined}
        if not requests:
            return {}
        prepared = {
            key: self._request(at, operation, at.read(key).to_bytes(), key.startswith(SHARED))
            for key in set(requests.values())
        }
        mail = {}
        with at.step(operation):
            asked = {name: prepared[key] for name, key in requests.items()}
            for name, reply in self._ask(at, asked, at.run.method.replies[operation]).items():
                if believed := self._claims.hold(at.run, name, operation, reply):
                    mail[name] = at.post(f"{operation}/{slug(name)}", believed)
        return mail

    def present(self) -> list[str]:
        return sorted(self._joined)

    def news(self) -> dict[str, Holdings]:
        news, self._news = self._news, {}
        return news

    def _sweep(self, run: str) -> None:
        self._shared.remove(run)
        self._uploaded.clear()
        for member in self.members.discover():
            if member.sweep(run):
                incidents.report(f"A late or repeated reply from {member.name} was discarded.")

    def _roll_call(self, at: Round) -> list[str]:
        now, arrivals = self._shared.clock(), {}
        for member in self.members.discover():
            self.known.add(member.name)
            if trouble := member.trouble():
                self._lose(member.name, trouble)
                continue
            name, process = member.name, member.card.process if member.card else ""
            declined = self._declined.get((name, process))
            if self._joined.get(name) == process or now < (declined or now):
                continue
            if self._joined.pop(name, None):
                incidents.report(f"{name} was restarted.")
            arrivals[name] = process
        request = self._request(at, JOIN, Message().to_bytes())
        replies = self._ask(at, dict.fromkeys(arrivals, request), Enrolment)
        for name, process in arrivals.items():
            if name in replies:
                enrolment = Enrolment.model_validate(replies[name].fields)
                self._admit(at, self.members[name], process, enrolment)
            if name not in self._joined:
                self._declined[name, process] = self._shared.clock() + self._settings.silence
        return self.present()

    def _admit(self, at: Round, site: Member, process: str, enrolment: Enrolment) -> None:
        name, run = site.name, at.run
        if len(enrolment.holdings.train) != len(run.data.classes):
            self._lose(name, "sent a malformed reply")
            return
        if not self._restock(at, name, enrolment.received):
            return
        self._joined[name] = process
        self._claims.note(name, enrolment)
        holdings = enrolment.holdings.model_copy(update={"domains": [name]})
        before = (run.folder.holdings() | self._news).get(name)
        if holdings != before:
            self._news[name] = holdings
        if before and holdings != before:
            incidents.report(f"{name}'s data has changed.")
        if before is None and at.number > 1:
            incidents.report(f"{name} is new.")
        if self._troubles.pop(name, None) and before:
            incidents.report(f"{name} is back.")
        if enrolment.no_captions:
            incidents.report(f"{name} sends no captions: {SILENCES[enrolment.no_captions]}.")
        for remark in enrolment.remarks:
            incidents.report(f"{name} {REMARKS[remark]}.")

    def _restock(self, at: Round, name: str, received: dict[int, list[str]]) -> bool:
        """Send the parcels that it missed, and take back those of rounds that never counted."""
        due = parcels.delivered(at.run).get(name, {})
        for number in sorted(due.keys() | received.keys()):
            keys = due.get(number, [])
            if [key.id for key in keys] != received.get(number, []):
                request = self._request(at, RESTOCK, parcels.pack(at.run, keys).to_bytes())
                if not self._ask(at, {name: replace(request, round=number)}, NoFields):
                    return False
        return True

    def _request(self, at: Round, operation: str, content: bytes, shared: bool = False) -> Request:
        if shared:
            key = shared_payload(at.run.id, digest_of(content))
            with self._uploading:
                if key not in self._uploaded:
                    self._shared.write(key, content)
                    self._uploaded.add(key)
        terms = Terms.of(at.run).model_dump(mode="json")
        return Request(at.run.id, at.number, operation, terms, content, shared)

    def _ask(
        self, at: Round, requests: Mapping[str, Request], fields: type[BaseModel]
    ) -> dict[str, Message]:
        """The well-formed replies. All sites work at once, against the same deadline."""
        replies, context = {}, {"classes": len(at.run.data.classes)}
        with ExitStack() as calls:
            pending = {
                name: calls.enter_context(self.members[name].calling(request))
                for name, request in requests.items()
            }
            for name, request in requests.items():
                limit = len(request.content) + REPLY_MARGIN_BYTES
                try:
                    content = self.members[name].receive(pending[name], limit, at.run.cancellation)
                    reply = Message.from_bytes(content)
                    fields.model_validate(reply.fields, context=context)
                    replies[name] = reply
                except NoAnswerError as error:
                    self._lose(name, str(error), request.operation)
                except (ValueError, RecursionError):
                    self._lose(name, "sent a malformed reply", request.operation)
        return replies

    def _lose(self, name: str, trouble: str, operation: str | None = None) -> None:
        """It is not called again until it has joined anew."""
        if self._joined.pop(name, None) or trouble != self._troubles.get(name):
            incidents.report(f"{name}{f', asked to {operation},' if operation else ''} {trouble}.")
        self._troubles[name] = trouble
