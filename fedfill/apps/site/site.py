"""A site's answers to calls. It runs the operations of its own fedfill, and nothing else."""

import logging
import math
from functools import lru_cache
from pathlib import Path

from pydantic import ValidationError

from fedfill.apps.site import consent, format_1
from fedfill.apps.site.home import CACHE_FOLDER, make_home
from fedfill.apps.site.own_data import OwnData
from fedfill.apps.site.policy import Policy
from fedfill.apps.site.run_settings import UNKNOWN, settings_for
from fedfill.apps.site.sent_log import SentLog
from fedfill.apps.site.split import Split
from fedfill.apps.site.state import SiteState
from fedfill.apps.site.usage_log import UsageLog
from fedfill.base.cancellation import Cancellation
from fedfill.base.errors import InputError
from fedfill.base.hardware import ALL_THREADS, choose_device, use_threads
from fedfill.data.classes import ClassMap
from fedfill.data.dataset import Samples
from fedfill.data.disk_cache import cache_in
from fedfill.data.holdings import ClientData
from fedfill.engine import inbox
from fedfill.engine.client import JOIN, RESTOCK, Client, Request, Reveals, client_threads
from fedfill.engine.inbox import Delivery
from fedfill.engine.method import method_of
from fedfill.engine.models import blueprint_type
from fedfill.engine.sums import table
from fedfill.engine.sums.messages import Response
from fedfill.engine.transports.protocol import (
    REMARKS,
    SHARED_FOLDER,
    SILENCES,
    SITES_FOLDER,
    Card,
    Enrolment,
    Remark,
    RunConfig,
)
from fedfill.modalities.question.questions import ONE_CLASS
from fedfill.modalities.registry import MODALITIES, TEXT
from fedfill.settings.captions import CaptionRules
from fedfill.settings.schema import Settings
from fedfill.storage.mailbox.listener import Listener, RefusalError
from fedfill.storage.mailbox.protocol import Call
from fedfill.storage.message import Message
from fedfill.storage.store import Store
from fedfill.synthesis.backends import Backends
from fedfill.synthesis.caption_filter import CaptionFilter
from fedfill.training.blueprints import Blueprint
from fedfill.training.classifier import Classifier
from fedfill.training.private_descent import require_private_layers

logger = logging.getLogger(__name__)


class Site:
    def __init__(self, name: str, data: str, policy: Policy, home: Path) -> None:
        self._name, self._policy, self._home = name, policy, home
        self._device = choose_device(policy.device)
        self._state = SiteState(name)
        format_1.take_up(self._state, home)
        self._shares = self._state.shares(policy.split)
        self._member = self._state.member(policy.secure)
        self._last: tuple[Call, Message] | None = None
        make_home(home)
        self._own = OwnData(data, policy.skip_unreadable, home / CACHE_FOLDER, policy.data)
        rules = policy.captions if policy.captions.send else CaptionRules()
        self._filter = CaptionFilter(rules, self._device)
        self._split: tuple[Samples, str, Split] | None = None
        self._classifier = lru_cache(maxsize=1)(self._build_classifier)
        self._backends: tuple[Settings, ClassMap, Backends] | None = None
        self._log, self._uses = SentLog(home), UsageLog(self._state)

    def listener(self, exchange: Store) -> Listener:
        box, log = exchange / SITES_FOLDER / self._name, self._log
        log.started(box.url)
        policy, trained = self._policy, (1 - self._shares.test) * (1 - self._shares.validation)
        card = Card(
            samples=round(trained * len(self._own.entries)),
            secure_sums=policy.secure.required,
            epsilon=policy.privacy.max_weights_epsilon,
            consents=self._state.consents(),
        )
        shared, limit = exchange / SHARED_FOLDER, policy.max_megabytes * 10**6
        return Listener(box, shared, self.respond, log.sending, card.model_dump(), limit)

    def respond(self, call: Call, message: Message) -> Message:
        if self._last and self._last[0] == call:
            return self._last[1]  # the store was down, and a step of a sum is never taken twice
        try:
            config = RunConfig.model_validate(call.terms)
        except ValidationError:
            raise RefusalError("call", UNKNOWN) from None
        asked = settings_for(config, self._policy, self._own.source)
        settings = asked.model_copy(
            update={"privacy": self._policy.privacy.applied_to(asked.privacy)}
        )
        _require_same_labels(settings, self._policy)
        most = self._policy.threads or ALL_THREADS
        use_threads(min(client_threads(settings), most), min(settings.threads or most, most))
        operations = table.declared(method_of(asked).operations(), config.secure)
        declined = consent.declined_replies(operations.values(), self._policy, config, settings)
        if call.operation == JOIN:
            withheld = {what for name in declined for what in operations[name].reveals}
            return self._join(config, settings, call, withheld).to_message()
        if call.operation == RESTOCK:
            inbox.keep(self._run_folder(call) / inbox.INBOX, call.round, _read(Delivery, message))
            return Message()
        if call.operation in declined:
            return declined[call.operation].to_message()
        allowed = {name: op for name, op in operations.items() if name not in declined}
        if not (op := table.answered(allowed, config.secure).get(call.operation)):
            raise RefusalError("call", f"{settings.method} has no such operation.")
        client = self._client(config, settings, call)
        self._uses.note(client, call.run)
        self._log.answering(call, op)
        with cache_in(self._home / CACHE_FOLDER):
            reply: Message = op.answer(client, _read(op.request, message)).to_message()
        self._last = (call, reply) if issubclass(op.reply, Response) else None
        return reply

    def _run_folder(self, call: Call) -> Store:
        return Store(self._home) / "runs" / call.run

    def _join(
        self, config: RunConfig, settings: Settings, call: Call, withheld: set[Reveals]
    ) -> Enrolment:
        """Whatever could go wrong with the data or the models goes wrong here, before a round."""
        self._own.look_again(MODALITIES[settings.data.kind])
        client, silence = self._client(config, settings, call), None
        if config.captioner:
            silence = consent.reason_for_silence(self._policy, config, settings.privacy)
        try:
            method_of(settings).prepare_site(client)
            if config.captioner and not silence and not settings.privacy.captions_epsilon:
                _ = client.backends.captioner
        except InputError as error:
            raise RefusalError("model", f"{error} {error.detail}") from None
        holdings = client.data.holdings(len(_classes(client.network)))
        if silence:
            services = f" ({', '.join(config.outside_services)})" if silence == "consent" else ""
            logger.info("%s sends no captions: %s%s.", self._name, SILENCES[silence], services)
        remarks = self._remarks(client, withheld)
        for remark in remarks:
            logger.info("%s %s.", self._name, REMARKS[remark])
        told: dict[str, object] = {
            "domains": [],
            "digest": self._whole(client.network).fingerprint(),
            "test": None if client.test is None else len(client.test),
        }
        if settings.privacy.protects:
            # Either would show whether one image is there.
            told |= {"digest": "", "train": [0] * len(holdings.train)}
        return Enrolment(
            holdings=holdings.model_copy(update=told),
            count=len(client.data.train),
            received=inbox.inventory(client.state / inbox.INBOX, _classes(client.network).names),
            no_captions=silence,
            remarks=remarks,
        )

    def _remarks(self, client: Client, withheld: set[Reveals]) -> list[Remark]:
        counts, shares = client.limits.scores, self._shares
        asked = client.settings.data.validation_fraction
        holds: dict[Remark, object] = {
            "own split": client.test is not None and shares.validation != asked,
            "no counts": not counts,
            "few held back": counts and shares.validation and not len(client.data.validation),
            "no plug-in": Reveals.FEATURES in withheld,
            "no sums": Reveals.SUMS in withheld,
        }
        return [remark for remark in holds if holds[remark]]

    def _client(self, config: RunConfig, settings: Settings, call: Call) -> Client:
        policy, network = self._policy, self._classifier(_blueprint(config, settings))
        limits, least = consent.limits(policy, settings.privacy), policy.least_count
        split = self._split_of(self._whole(network), call.run, settings.data.validation_fraction)
        if len(split.data.train) < (1 if config.secure else least):
            raise RefusalError(
                "few",
                f"It has {len(split.data.train)} samples to train on, and its least_count is"
                f" {least}. A folder above the classes is held back whole, as one patient's.",
            )
        held_back = split.data.validation, split.test
        split = split.scoring_on(least if limits.scores else math.inf)
        if network and settings.privacy.weights_epsilon:
            try:
                require_private_layers(network)
            except InputError as error:
                raise RefusalError(
                    "policy", f"{error} Have the run set privacy.weights_epsilon."
                ) from None
        return Client(
            self._name,
            call.round,
            split.data,
            self._run_folder(call),
            settings,
            network,
            self._backends_for(settings, _classes(network)),
            self._state.budget,
            simulated=False,
            test=split.test,
            limits=limits,
            member=self._member,
            held_back=held_back,
        )

    def _backends_for(self, settings: Settings, classes: ClassMap) -> Backends:
        """Models stay loaded for as long as the run is the same."""
        if not self._backends or self._backends[:2] != (settings, classes):
            backends = Backends(settings, classes, self._device, Cancellation())
            backends.caption_filter = self._filter
            self._backends = settings, classes, backends
        return self._backends[2]

    def _whole(self, network: Classifier | None) -> Samples:
        if network is None:
            return self._own.questions()
        return self._own.decoded(network.blueprint.classes, network.blueprint.medium)

    def _split_of(self, whole: Samples, run: str, asked: float) -> Split:
        if self._state.remembered().split is None:
            self._state.remember(split=self._shares)
        early = format_1.validation_share(self._state, run, asked)
        if not self._split or self._split[0] is not whole or self._split[1] != run:
            if early is None:
                split = Split.of(whole, self._own.folders(), self._shares)
            else:
                split = Split(ClientData.of(whole, early), None)
            self._split = whole, run, split.true_to(self._uses.sides(run))
        return self._split[2]

    def _build_classifier(self, blueprint: Blueprint | None) -> Classifier | None:
        if blueprint is None:
            return None
        if not blueprint.is_allowed(self._policy.models):
            raise RefusalError("model", f"The model {blueprint.architecture} is not allowed here.")
        policy = self._policy
        try:
            return Classifier.at_a_site(blueprint, policy.model_code, self._device, policy.speed)
        except InputError as error:
            raise RefusalError("model", str(error)) from None


def _read(kind: type[Request], message: Message) -> Request:
    try:
        return kind.from_message(message)
    except ValueError as error:
        raise RefusalError("call", f"The request is of another form: {error}") from None


def _require_same_labels(settings: Settings, policy: Policy) -> None:
    if (several := settings.data.multi_label) != policy.data.multi_label:
        kind = "any number of labels" if several else "one class"
        raise RefusalError(
            "data",
            f"The run gives each sample {kind}. To take part, give such data, and set"
            f" data.multi_label to {str(several).lower()} in the policy.",
        )
    if several and settings.privacy.protects:
        raise RefusalError("policy", "The policy sets an ε, which a run with several labels lacks.")


def _blueprint(config: RunConfig, settings: Settings) -> Blueprint | None:
    """It must be for the method's kind of data, or an operation would be handed another kind."""
    told = config.blueprint
    try:
        blueprint = blueprint_type(str(told.get("kind"))).model_validate(told) if told else None
    except (InputError, ValidationError):
        raise RefusalError("call", UNKNOWN) from None
    if (blueprint.medium.kind if blueprint else TEXT) != MODALITIES[settings.data.kind]:
        raise RefusalError("call", UNKNOWN)
    if blueprint and blueprint.multi_label != settings.data.multi_label:
        raise RefusalError("call", UNKNOWN)
    return blueprint


def _classes(network: Classifier | None) -> ClassMap:
    return ClassMap(names=network.blueprint.classes) if network else ONE_CLASS
