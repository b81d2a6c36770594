"""Pictures from `fedfill worker` processes on other machines. This one loads no model for them."""

import logging
import secrets
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from pydantic import ValidationError

from fedfill.base import incidents
from fedfill.base.cancellation import Cancellation
from fedfill.base.errors import InputError, bullets
from fedfill.data.classes import ClassMap
from fedfill.modalities.registry import MODALITIES
from fedfill.settings.generation import GeneratorSettings
from fedfill.settings.schema import Settings
from fedfill.storage.mailbox.peer import NoAnswerError, Outgoing, Peer, Peers
from fedfill.storage.message import Message
from fedfill.storage.store import Store
from fedfill.synthesis.generators.drawing import NO_WORKER, Drawing, Order, Origin
from fedfill.synthesis.generators.job import DRAW, Job, Pictures

MAX_PICTURE_BYTES = 20_000_000

logger = logging.getLogger(__name__)


class Workers:
    def __init__(
        self, queue: str, run: Settings, classes: ClassMap, cancellation: Cancellation
    ) -> None:
        settings, medium = run.generator, MODALITIES[run.data.kind].medium(run)
        assert medium, "nothing draws questions"
        self._medium = medium
        self.batch_size, self.concurrency = settings.batch_on("cpu"), settings.concurrency
        self._peers = Peers(Store.at(queue), settings.timeout, settings.timeout)
        self._classes, self._cancellation = classes, cancellation
        self._caller = secrets.token_hex(8)
        self._load: Counter[str] = Counter()
        self._choosing = threading.Lock()
        offered = self._first_offer(settings)
        size = "seconds" if run.data.kind == "audio" else "size"
        numbers = settings.model_dump(include={"steps", "guidance", size})
        self.origin = offered.model_copy(update=numbers)

    def fits(self, prompt: str) -> bool:
        return True  # the worker has the tokenizer, and shortens it

    def draw(self, orders: Sequence[Order]) -> list[Drawing]:
        """One worker after another is tried. If none answers, the round goes on short of images."""
        job = Job(origin=self.origin, classes=self._classes, orders=list(orders))
        request = Outgoing(self._caller, 0, DRAW, {}, Message(fields=job.model_dump()).to_bytes())
        tried: set[str] = set()
        while worker := self._least_busy(tried):
            tried.add(worker.name)
            try:
                return self._ask(worker, request, len(orders))
            except NoAnswerError as error:
                incidents.report(f"The worker {worker.name} {error}.")
            finally:
                with self._choosing:
                    self._load[worker.name] -= 1
        return [Drawing(fault=NO_WORKER)] * len(orders)

    def _ask(self, worker: Peer, request: Outgoing, count: int) -> list[Drawing]:
        with worker.calling(request) as pending:
            reply = worker.receive(pending, count * MAX_PICTURE_BYTES, self._cancellation)
        with suppress(ValueError):
            drawings = Pictures.from_message(Message.from_bytes(reply), self._medium).drawings
            if len(drawings) == count:
                return drawings
        raise NoAnswerError("sent a malformed reply")

    def _least_busy(self, tried: set[str]) -> Peer | None:
        with self._choosing:
            ready = [m for m in self._peers.discover() if m.name not in tried and not m.trouble()]
            if chosen := min(ready, key=lambda each: self._load[each.name], default=None):
                self._load[chosen.name] += 1
            return chosen

    def _first_offer(self, settings: GeneratorSettings) -> Origin:
        """A worker that is down just now will do: its last heartbeat names the model's revision."""
        queue = self._peers.folder
        started = queue.clock()
        logger.info("Looking for a generator worker at %s.", queue.url)
        while not (offers := self._offers()) and queue.clock() - started < settings.timeout:
            self._cancellation.sleep(1)
        for offer in offers.values():
            if offer.model == settings.named:
                return offer
        raise InputError(
            f"No worker at {queue.url} has {settings.named}. Start `fedfill worker` with it."
            + bullets([f"{name} has {offer.model}" for name, offer in offers.items()])
        )

    def _offers(self) -> dict[str, Origin]:
        offers = {}
        for peer in sorted(self._peers.discover(), key=lambda each: bool(each.trouble())):
            with suppress(ValidationError):
                offers[peer.name] = Origin.model_validate(peer.heartbeat and peer.heartbeat.offer)
        return offers
