"""Clients on other machines, which come, go and fail. A round goes on with those that answer."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress

from pydantic import ValidationError

from fedfill.base import incidents
from fedfill.base.errors import InputError, bullets
from fedfill.data.holdings import Holdings
from fedfill.engine import deliveries
from fedfill.engine.client import JOIN, RESTOCK, ClientOp, Reply, Request
from fedfill.engine.payload import Empty, Payload
from fedfill.engine.run import Due, Opened, Stacks
from fedfill.engine.sums.messages import Term
from fedfill.engine.transports.claims import Claims
from fedfill.engine.transports.protocol import (
    REMARKS,
    SHARED_FOLDER,
    SILENCES,
    SITES_FOLDER,
    Card,
    Enrolment,
    RunConfig,
)
from fedfill.settings.federation import SiteSettings
from fedfill.storage.mailbox.peer import NoAnswerError, Outgoing, Peers, at_once
from fedfill.storage.mailbox.protocol import digest_of, shared_payload
from fedfill.storage.message import Message
from fedfill.storage.store import Store

REPLY_MARGIN_BYTES = 16_000_000  # by which a reply may be larger than its request
TERM_GROWTH = 4  # in a sum a number takes 7 bytes for 4, and FedDyn's has two for each weight

logger = logging.getLogger(__name__)


def mailboxes(exchange: str, settings: SiteSettings) -> Peers:
    return Peers(Store.at(exchange) / SITES_FOLDER, settings.silence, settings.deadline)


class Sites:
    def __init__(self, run: Opened, exchange: str) -> None:
        self._run, self._settings = run, run.settings.sites
        self._shared = Store.at(exchange) / SHARED_FOLDER
        self._peers = mailboxes(exchange, run.settings.sites)
        self._known: set[str] = set()  # to the run, or by their mailbox
        self._config, self._claims = RunConfig.of(run).model_dump(mode="json"), Claims()
        self._joined: dict[str, str] = {}  # by name, the site's process that joined
        self._troubles: dict[str, str] = {}
        self._declined: dict[tuple[str, str], float] = {}  # by name and process, when to ask again
        self._news: dict[str, Holdings] = {}
        self._uploaded: set[str] = set()
        self._uploading = threading.Lock()
        self._under_way = False

    def gather(self, number: int) -> list[str]:
        settings, clock = self._settings, self._shared.clock
        started, announced = clock(), None
        self._sweep(self._run.id)
        self._known.update(self._run.folder.holdings())
        while len(present := self._roll_call(number)) < self._awaited():
            waited, needed = clock() - started, self.quorum()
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
                logger.info("Waiting for sites: %d of %d are ready.", len(present), self._awaited())
            announced = present
            self._run.cancellation.sleep(1)
        self._under_way = True
        return present

    def call(
        self,
        number: int,
        op: ClientOp[Request, Reply],
        requests: Mapping[str, Request],
        shared: bool,
        stacks: Stacks,
    ) -> Iterator[tuple[str, Reply]]:
        due = {name: request for name, request in requests.items() if name in self._joined}
        distinct = {id(request): request for request in due.values()}
        packed = {
            key: self._outgoing(number, op.name, each, shared) for key, each in distinct.items()
        }
        asked = {name: packed[id(request)] for name, request in due.items()}
        for name, reply in self._ask(asked, op.reply).items():
            if believed := self._claims.hold(self._run, name, op.name, reply):
                yield name, believed

    def give_back(self, due: Due) -> None:
        self._deliver({name: due[name] for name in self.present() if name in due})

    def quorum(self, of_all: bool = False) -> int:
        clients, known = self._run.settings.clients, len(self._known)
        return clients.quorum_of(known if of_all else min(known, clients.per_round))

    def present(self) -> list[str]:
        return sorted(self._joined)

    def news(self) -> dict[str, Holdings]:
        news, self._news = self._news, {}
        return news

    def has_other_data(self) -> bool:
        known = self._run.folder.holdings()
        return any(n not in known or known[n].digest != own.digest for n, own in self._news.items())

    def consents(self) -> list[str]:
        found: set[str] = set()
        for beat in (peer.heartbeat for peer in self._peers.values() if peer.heartbeat):
            with suppress(ValidationError):
                found.update(Card.model_validate(beat.offer).consents)
        return sorted(found)

    def _awaited(self) -> int:
        """Nobody waits for a site that has left."""
        clients = self._run.settings.clients
        staying = max(len(self._known), self.quorum()) if clients.without else clients.per_round
        return min(clients.per_round, staying)

    def _sweep(self, run: str) -> None:
        self._shared.remove(run)
        self._uploaded.clear()
        names = [peer.name for peer in self._peers.discover()]
        for name, left in at_once(lambda name: self._peers[name].sweep(run), names).items():
            if left:
                incidents.report(f"A late or repeated reply from {name} was discarded.")

    def _roll_call(self, number: int) -> list[str]:
        now, arrivals = self._shared.clock(), {}
        for name, trouble in self._peers.troubles().items():
            if name in self._run.settings.clients.without:
                continue
            self._known.add(name)
            if trouble:
                self._lose(name, trouble)
                continue
            process = beat.process if (beat := self._peers[name].heartbeat) else ""
            declined = self._declined.get((name, process))
            if self._joined.get(name) == process or now < (declined or now):
                continue
            if self._joined.pop(name, None):
                incidents.report(f"{name} was restarted.")
            arrivals[name] = process
        if arrivals:
            self._enrol(number, arrivals)
        return self.present()

    def _enrol(self, number: int, arrivals: Mapping[str, str]) -> None:
        """`arrivals` has each one's process."""
        request = self._outgoing(number, JOIN, Empty())
        replies = self._ask(dict.fromkeys(arrivals, request), Enrolment)
        for name, enrolment in list(replies.items()):
            if len(enrolment.holdings.train) != len(self._run.data.classes):
                self._lose(name, "sent a malformed reply")
                del replies[name]
        stocked, known = self._restock(replies), self._run.folder.holdings() | self._news
        for name, process in arrivals.items():
            if name in stocked:
                self._joined[name] = process
                self._admit(number, name, replies[name], known.get(name))
            else:
                self._declined[name, process] = self._shared.clock() + self._settings.silence

    def _admit(self, number: int, name: str, enrolment: Enrolment, before: Holdings | None) -> None:
        self._claims.note(name, enrolment)
        holdings = enrolment.holdings.model_copy(update={"domains": [name]})
        if holdings != before:
            self._news[name] = holdings
        if before and holdings != before:
            incidents.report(f"{name}'s data has changed.")
        if before is None and number > 1:
            incidents.report(f"{name} is new.")
        if self._troubles.pop(name, None) and before:
            incidents.report(f"{name} is back.")
        if enrolment.no_captions:
            incidents.report(f"{name} sends no captions: {SILENCES[enrolment.no_captions]}.")
        for remark in enrolment.remarks:
            incidents.report(f"{name} {REMARKS[remark]}.")

    def _restock(self, enrolments: Mapping[str, Enrolment]) -> set[str]:
        """Send the images that each missed, and take back those of rounds that never counted."""
        delivered, stale = deliveries.delivered(self._run), {}
        for name, enrolment in enrolments.items():
            held = enrolment.received
            due = {**{number: [] for number in held}, **delivered.get(name, {})}
            stale[name] = {n: ks for n, ks in due.items() if [k.id for k in ks] != held.get(n, [])}
        return self._deliver(stale)

    def _deliver(self, due: Due) -> set[str]:
        """Returns the sites that took all of theirs."""
        left = set(due)
        for number in sorted(set().union(*due.values())):
            asked = {
                name: self._outgoing(number, RESTOCK, deliveries.pack(self._run, own[number]))
                for name, own in due.items()
                if name in left and number in own
            }
            left -= asked.keys() - self._ask(asked, Empty).keys()
        return left

    def _outgoing(
        self, number: int, operation: str, request: Payload, shared: bool = False
    ) -> Outgoing:
        run, content = self._run, request.to_message().to_bytes()
        if shared:
            key = shared_payload(run.id, digest_of(content))
            with self._uploading:
                if key not in self._uploaded:
                    self._shared.write(key, content)
                    self._uploaded.add(key)
        return Outgoing(run.id, number, operation, self._config, content, shared)

    def _ask(self, requests: Mapping[str, Outgoing], kind: type[Reply]) -> dict[str, Reply]:
        """The well-formed replies. All sites work at once, against the same deadline."""
        classes, growth = len(self._run.data.classes), TERM_GROWTH if kind is Term else 1

        def reply_or_trouble(name: str) -> Reply | str:
            limit = (len(requests[name].content) + REPLY_MARGIN_BYTES) * growth
            try:
                content = self._peers[name].receive(pending[name], limit, self._run.cancellation)
                return kind.from_message(Message.from_bytes(content), classes)
            except NoAnswerError as error:
                return str(error)
            except (ValueError, RecursionError):
                return "sent a malformed reply"

        with self._peers.calling(requests) as pending:
            outcomes = at_once(reply_or_trouble, requests)
        for name, trouble in outcomes.items():
            if isinstance(trouble, str):
                self._lose(name, trouble, requests[name].operation)
        return {name: reply for name, reply in outcomes.items() if not isinstance(reply, str)}

    def _lose(self, name: str, trouble: str, operation: str | None = None) -> None:
        """It is not called again until it has joined anew."""
        if self._joined.pop(name, None) or trouble != self._troubles.get(name):
            incidents.report(f"{name}{f', asked to {operation},' if operation else ''} {trouble}.")
        self._troubles[name] = trouble
