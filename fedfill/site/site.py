"""A site's answers to calls. It runs the operations of its own fedfill, and nothing else."""

import logging
import math
import re
from functools import lru_cache
from pathlib import Path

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
from fedfill.federation.client import Client, Limits, client_threads
from fedfill.federation.terms import (
    JOIN,
    REMARKS,
    RESTOCK,
    SHARED_FOLDER,
    SILENCES,
    SITES_FOLDER,
    Enrolment,
    Remark,
    Silence,
    Terms,
)
from fedfill.hardware import ALL_THREADS, choose_device, use_threads
from fedfill.methods.registry import METHODS
from fedfill.privacy.descent import require_private_layers
from fedfill.settings.captions import CaptionRules
from fedfill.settings.generation import CaptionerSettings
from fedfill.settings.schema import Settings
from fedfill.site.captions import reason_for_silence
from fedfill.site.home import CACHE_FOLDER, make_home
from fedfill.site.own_data import OwnData
from fedfill.site.policy import KNOWN_CLIPS, Policy
from fedfill.site.run_settings import settings_for
from fedfill.site.sent_log import SentLog
from fedfill.site.sides import Sides
from fedfill.site.state import SiteState
from fedfill.storage.message import Message
from fedfill.storage.store import Store
from fedfill.synthesis.backends import Backends
from fedfill.synthesis.caption_filter import CaptionFilter, FilteredCaptioner
from fedfill.synthesis.captioner import Captioner, TransformersCaptioner
from fedfill.training.blueprints import Blueprint
from fedfill.training.classifier import Classifier
from fedfill.training.networks import build_network

PLAIN_NAME = re.compile(r"[\w-]+(\.[\w-]+)?")  # timm reads others as paths or Hub addresses

logger = logging.getLogger(__name__)


class Site:
    def __init__(self, name: str, data: str, policy: Policy, home: Path) -> None:
        self._name, self._policy, self._home = name, policy, home
        self._device = choose_device(policy.device)
        self._state = SiteState(name)
        self._state.take_up(home)
        self._shares = self._state.shares(policy.split)
        make_home(home)
        self._own = OwnData(data, policy.skip_unreadable, home / CACHE_FOLDER)
        rules = policy.captions if policy.captions.send else CaptionRules()
        self._filter = CaptionFilter(rules, self._device)
        self._split: tuple[Samples, float | None, Sides] | None = None
        self._classifier = lru_cache(maxsize=1)(self._build_classifier)
        self._backends = lru_cache(maxsize=1)(self._build_backends)
        self._captioner = lru_cache(maxsize=1)(lambda of: TransformersCaptioner(of, self._device))

    def listener(self, exchange: Store) -> Listener:
        box, log = exchange / SITES_FOLDER / self._name, SentLog(self._home)
        log.started(box.url)
        limit = self._policy.max_megabytes * 10**6
        return Listener(box, exchange / SHARED_FOLDER, self.respond, log.sending, most_bytes=limit)

    def respond(self, call: Call, request: Message) -> Message:
        try:
            terms = Terms.model_validate(call.terms)
            operations = METHODS[terms.method].operations
        except (ValidationError, KeyError):
            raise RefusalError("call", "Its terms are not ones that this fedfill knows.") from None
        if call.operation == JOIN:
            return self._join(terms, call)
        if call.operation == RESTOCK:
            inbox.keep(self._run_folder(call) / inbox.INBOX, call.round, request)
            return Message()
        if call.operation not in operations:
            raise RefusalError("call", f"{terms.method} has no such operation.")
        client = self._client(terms, call)
        use_threads(min(client_threads(client.settings), self._policy.threads or ALL_THREADS))
        reply = operations[call.operation](client, request)
        if client.settings.privacy.captions_epsilon and (styles := reply.fields.get("captions")):
            # No captioner made these, so they have not met the owner's rules yet.
            reply.fields["captions"] = [each for each in styles if not self._filter.objection(each)]
        return reply

    def _run_folder(self, call: Call) -> Store:
        return Store(self._home) / "runs" / call.run

    def _join(self, terms: Terms, call: Call) -> Message:
        """Whatever could go wrong with the data or the models goes wrong here, before a round."""
        blueprint = terms.blueprint
        self._own.look_again(blueprint.medium.kind if blueprint else TEXT)
        client = self._client(terms, call)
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
        remarks = self._remarks(terms, client)
        for remark in remarks:
            logger.info("%s %s.", self._name, REMARKS[remark])
        told: dict[str, object] = {
            "domains": [],
            "digest": self._whole(terms).fingerprint(),
            "test": None if client.test is None else len(client.test),
        }
        if self._policy.privacy.applied_to(terms.privacy).protects:
            # Either would show whether one image is there.
            told |= {"digest": "", "train": [0] * len(holdings.train)}
        enrolment = Enrolment(
            holdings=holdings.model_copy(update=told),
            count=len(client.data.train),
            received=inbox.inventory(client.state / inbox.INBOX),
            no_captions=silence,
            remarks=remarks,
        )
        return Message(fields=enrolment.model_dump(mode="json"))

    def _remarks(self, terms: Terms, client: Client) -> list[Remark]:
        counts, shares = self._gives_counts(terms), self._shares
        holds: dict[Remark, object] = {
            "own split": client.test is not None and shares.validation != terms.validation_fraction,
            "no counts": not counts,
            "few held back": counts and shares.validation and not len(client.data.validation),
            "no plug-in": terms.hpfl.enabled and not self._policy.markers.send,
        }
        return [remark for remark in holds if holds[remark]]

    def _gives_counts(self, terms: Terms) -> bool:
        privacy = self._policy.privacy
        if privacy.validation_counts is None:
            return not privacy.applied_to(terms.privacy).protects
        return privacy.validation_counts

    def _client(self, terms: Terms, call: Call) -> Client:
        blueprint, settings = terms.blueprint, settings_for(terms, self._policy, self._own.source)
        network = self._classifier(blueprint) if blueprint else None
        backends = self._backends(settings.model_dump_json(), blueprint)
        captioner, _ = self._captioner_for(terms)
        backends.captioner = FilteredCaptioner(captioner, self._filter)
        least, sides = self._policy.least_count, self._sides(terms, call.run)
        if len(sides.data.train) < least:
            raise RefusalError(
                "few",
                f"It has {len(sides.data.train)} samples to train on, and its least_count is"
                f" {least}. A folder above the classes is held back whole, as one patient's.",
            )
        sides = sides.scoring_on(least if self._gives_counts(terms) else math.inf)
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
            call.round,
            sides.data,
            self._run_folder(call),
            settings,
            backends,
            self._state.books,
            simulated=False,
            test=sides.test,
            limits=Limits(least, self._policy.markers.draws),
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

    def _sides(self, terms: Terms, run: str) -> Sides:
        whole, known = self._whole(terms), self._state.remembered()
        if known.split is None:
            self._state.remember(split=self._shares)
        early = known.early_runs.get(run)
        if run in known.early_runs and early is None:  # its coordinator has this one say
            early = terms.validation_fraction
            self._state.remember(early_runs=known.early_runs | {run: early})
        if not self._split or self._split[0] is not whole or self._split[1] != early:
            if early is None:
                sides = Sides.of(whole, self._own.folders(), self._shares)
            else:
                sides = Sides(ClientData.of(whole, early), None)
            self._split = whole, early, sides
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
