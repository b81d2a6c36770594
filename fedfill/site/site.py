"""A site's answers to calls. It runs the operations of its own fedfill, and nothing else."""

import logging
import re
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from fedfill.cancellation import Cancellation
from fedfill.data.classes import ClassMap
from fedfill.data.dataset import Samples
from fedfill.data.holdings import ClientData
from fedfill.data.kinds import TEXT
from fedfill.data.questions import ONE_CLASS
from fedfill.errors import InputError
from fedfill.exchange.listener import Listener, RefusalError
from fedfill.exchange.protocol import Call
from fedfill.federation import inbox
from fedfill.federation.client import Client, client_threads
from fedfill.federation.terms import (
    JOIN,
    RESTOCK,
    SHARED_FOLDER,
    SILENCES,
    SITES_FOLDER,
    Enrolment,
    Silence,
    Terms,
)
from fedfill.hardware import ALL_THREADS, choose_device, use_threads
from fedfill.methods.registry import METHODS
from fedfill.privacy.books import Books
from fedfill.privacy.descent import require_private_layers
from fedfill.settings.generation import CaptionerSettings
from fedfill.settings.schema import Settings
from fedfill.site.captions import reason_for_silence
from fedfill.site.own_data import OwnData
from fedfill.site.policy import KNOWN_CLIPS, Policy
from fedfill.site.run_settings import settings_for
from fedfill.site.sent_log import SentLog
from fedfill.storage.message import Message
from fedfill.storage.store import Store
from fedfill.synthesis.backends import Backends
from fedfill.synthesis.caption_filter import CaptionFilter, FilteredCaptioner
from fedfill.synthesis.captioner import Captioner, TransformersCaptioner
from fedfill.training.blueprints import Blueprint
from fedfill.training.classifier import Classifier
from fedfill.training.networks import build_network

BOOKS_FOLDER = "privacy"
PLAIN_NAME = re.compile(r"[\w-]+(\.[\w-]+)?")  # timm reads others as paths or Hub addresses

logger = logging.getLogger(__name__)


class Site:
    def __init__(self, name: str, data: str, policy: Policy, home: Path) -> None:
        self._name, self._policy, self._home = name, policy, home
        self._device = choose_device(policy.device)
        self._own = OwnData(data, policy.skip_unreadable)
        self._filter = CaptionFilter(policy.captions, self._device)
        self._split: tuple[Samples, float, ClientData[Samples]] | None = None
        self._classifier = lru_cache(maxsize=1)(self._build_classifier)
        self._backends = lru_cache(maxsize=1)(self._build_backends)
        self._captioner = lru_cache(maxsize=1)(lambda of: TransformersCaptioner(of, self._device))

    def listener(self, exchange: Store) -> Listener:
        box, log = exchange / SITES_FOLDER / self._name, SentLog(self._home)
        self._home.mkdir(parents=True, exist_ok=True)
        log.started(box.url)
        limit = self._policy.max_megabytes * 10**6
        return Listener(box, exchange / SHARED_FOLDER, self.respond, log.sending, most_bytes=limit)

    def respond(self, call: Call, request: Message) -> Message:
        try:
            terms = Terms.model_validate(call.terms)
            operations = METHODS[terms.method].operations
        except (ValidationError, KeyError):
            raise RefusalError("call", "Its terms are not ones that this fedfill knows.") from None
        state = Store(self._home) / "runs" / call.run
        if call.operation == JOIN:
            return self._join(terms, state)
        if call.operation == RESTOCK:
            inbox.keep(state / inbox.INBOX, call.round, request)
            return Message()
        if call.operation not in operations:
            raise RefusalError("call", f"{terms.method} has no such operation.")
        client = self._client(terms, call.round, state)
        use_threads(min(client_threads(client.settings), self._policy.threads or ALL_THREADS))
        return operations[call.operation](client, request)

    def _join(self, terms: Terms, state: Store) -> Message:
        """Whatever could go wrong with the data or the models goes wrong here, before a round."""
        blueprint = terms.blueprint
        self._own.look_again(blueprint.medium.kind if blueprint else TEXT)
        client = self._client(terms, 0, state)
        if not blueprint:
            try:
                _ = client.backends.solver, client.backends.critic
            except InputError as error:
                raise RefusalError("model", f"{error} {error.detail}") from None
        holdings = client.data.holdings(len(blueprint.classes if blueprint else ONE_CLASS))
        _, silence = self._captioner_for(terms)
        if silence:
            services = f" ({', '.join(terms.outside_services)})" if silence == "consent" else ""
            logger.info("%s sends no captions: %s%s.", self._name, SILENCES[silence], services)
        told: dict[str, object] = {"domains": [], "digest": self._whole(terms).fingerprint()}
        if self._policy.privacy.applied_to(terms.privacy).protects:
            # Either would show whether one image is there.
            told |= {"digest": "", "train": [0] * len(holdings.train)}
        enrolment = Enrolment(
            holdings=holdings.model_copy(update=told),
            count=len(client.data.train),
            received=inbox.inventory(state / inbox.INBOX),
            no_captions=silence,
        )
        return Message(fields=enrolment.model_dump(mode="json"))

    def _client(self, terms: Terms, round_number: int, state: Store) -> Client:
        blueprint, settings = terms.blueprint, settings_for(terms, self._policy, self._own.source)
        network = self._classifier(blueprint) if blueprint else None
        backends = self._backends(settings.model_dump_json(), blueprint)
        captioner, _ = self._captioner_for(terms)
        backends.captioner = FilteredCaptioner(captioner, self._filter)
        data, books = self._data(terms), Books(Store(self._home) / BOOKS_FOLDER)
        if network and settings.privacy.weights_epsilon:
            try:
                require_private_layers(network)
            except InputError as error:
                raise RefusalError(
                    "policy", f"{error} Have the run set privacy.weights_epsilon."
                ) from None
        return Client(
            network,
            self._name,
            round_number,
            data,
            state,
            settings,
            backends,
            books,
            simulated=False,
        )

    def _build_backends(self, settings: str, blueprint: Blueprint | None) -> Backends:
        classes = ClassMap(names=blueprint.classes) if blueprint else ONE_CLASS
        return Backends(
            Settings.model_validate_json(settings), classes, self._device, Cancellation()
        )

    def _whole(self, terms: Terms) -> Samples:
        if terms.blueprint is None:
            return self._own.questions()
        return self._own.decoded(terms.blueprint.classes, terms.blueprint.medium)

    def _data(self, terms: Terms) -> ClientData[Samples]:
        whole, fraction = self._whole(terms), terms.validation_fraction
        if not self._split or self._split[0] is not whole or self._split[1] != fraction:
            data = ClientData.of(whole, fraction)
            if not self._policy.privacy.validation_counts:
                data = ClientData(data.train, data.validation[np.arange(0)])
            self._split = whole, fraction, data
        return self._split[2]

    def _build_classifier(self, blueprint: Blueprint) -> Classifier:
        name, listed = blueprint.architecture, self._policy.models
        if blueprint.kind == "clip-prompts":
            allowed = name in (KNOWN_CLIPS if listed is None else listed)
        else:
            allowed = bool(PLAIN_NAME.fullmatch(name)) and (listed is None or name in listed)
        if not allowed:
            raise RefusalError("model", f"The model {name} is not allowed here.")
        try:
            network = build_network(blueprint, pretrained=False, code=self._policy.model_code)
        except InputError as error:
            raise RefusalError("model", str(error)) from None
        return Classifier(blueprint, network.to(self._device), self._device, self._policy.speed)

    def _captioner_for(self, terms: Terms) -> tuple[Captioner | None, Silence | None]:
        if terms.captioner is None:
            return None, None
        if silence := reason_for_silence(self._policy, terms):
            return None, silence
        if self._policy.privacy.applied_to(terms.privacy).captions_epsilon:
            return None, None
        model = self._policy.captions.model or terms.captioner.model
        try:
            chosen = CaptionerSettings(model=model, max_tokens=terms.captioner.max_tokens)
            return self._captioner(chosen), None
        except InputError as error:
            raise RefusalError("model", f"{error} {error.detail}") from None
