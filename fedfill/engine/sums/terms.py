"""A client's side of a sum: its reply leaves only as a vector that is masked, noised, or both."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch

from fedfill.data.holdings import ClientData
from fedfill.data.labels import part_sizes
from fedfill.engine.client import AnyOp, Client, ClientOp, Reveals
from fedfill.engine.payload import Payload
from fedfill.engine.sums import messages
from fedfill.engine.sums.layout import Layout
from fedfill.engine.sums.messages import (
    Arrivals,
    Confirmations,
    Confirmed,
    Introduction,
    Invitation,
    Offered,
    Response,
    Shares,
    Term,
    TermWanted,
)
from fedfill.runs.privacy import accounting, noise
from fedfill.secure import ring
from fedfill.secure.objections import ObjectionError
from fedfill.secure.partner import Partner
from fedfill.secure.roster import Terms
from fedfill.storage.message import Message

Answer = TypeVar("Answer", bound=Response)


def protocol(allowed: Mapping[str, AnyOp]) -> list[AnyOp]:
    """The calls around the term, for sums of those operations."""
    return [
        _step(messages.OFFER, partial(offer, allowed), Invitation, Offered),
        _step(messages.SHARE, share, Introduction, Shares),
        _step(messages.CONFIRM, confirm, Arrivals, Confirmed),
        _step(messages.REVEAL, reveal, Confirmations, Shares),
    ]


def as_term(op: AnyOp, secure: bool) -> AnyOp:
    """What takes the operation's place, so that nobody can ask for the reply itself."""
    answer = partial(masked_term if secure else noised_term, op)
    return replace(_step(op.name, answer, TermWanted, Term), reveals=op.reveals, summed=op.summed)


def offer(allowed: Mapping[str, AnyOp], client: Client, invitation: Invitation) -> Offered:
    if not (op := allowed.get(invitation.operation)) or not (summed := op.summed):
        raise ObjectionError("policy")
    client, member, limits = _for_sums(op, client), client.member, client.limits
    if op.keeps_epsilon and not accounting.can_pay(client.books, invitation.share, summed.noised):
        raise ObjectionError("budget")
    if summed.noised:
        behind: tuple[int, ...] = (0,)  # the noise stands in for the least count
    elif not len(samples := summed.samples(client)):
        raise ObjectionError("nothing")
    elif summed.by_class:
        classes = len(client.classifier.blueprint.classes)
        behind = tuple(part_sizes(samples.labels, classes).tolist())
    else:
        behind = (len(samples),)
    count = sum(behind) // summed.layers(client.classifier)
    is_score = Reveals.SCORES in op.reveals and not summed.noised
    has_epsilon = op.keeps_epsilon and bool(client.settings.privacy.weights_epsilon)
    tells_it_anyway = is_score and limits.scores and count >= limits.least_count
    terms = Terms(
        question=_question(op, client, invitation.request, invitation.share),
        behind=behind,
        least_count=limits.least_count,
        least_partners=member.least_partners,
        repeatable=member.repeatable or has_epsilon or tells_it_anyway,
        lock=member.lock,
        discreet=is_score and not limits.scores,
        noise=accounting.deviation(client.books, invitation.share) if summed.noised else 0,
        colluders=client.settings.privacy.colluders,
    )
    member.sums[op.name] = partner = Partner(client.name, member, terms)
    return Offered(offer=partner.offer, count=0 if op.only_scores else count)


def share(client: Client, request: Introduction) -> Shares:
    return Shares(shares=_partner(client, request.operation).share(request.roster))


def masked_term(op: AnyOp, client: Client, wanted: TermWanted) -> Term:
    assert op.summed
    partner, request = _partner(client, op.name), _request(op, wanted)
    client = _for_sums(op, client)
    if partner.offer.question != _question(op, client, messages.digest_of(request), wanted.share):
        raise ObjectionError("protocol")
    data = op.summed.samples(client).fingerprint()
    name, plainer = op.summed.gist(request) if op.summed.gist else (op.name, request)
    gist = _question(replace(op, name=name), client, messages.digest_of(plainer), wanted.share)
    counted = partner.receive(wanted.sealed.get(client.name, {}), data, gist) > 0
    if op.summed.by_class:
        client = replace(client, limits=replace(client.limits, counted=counted.tolist()))
    vector = _vector(op, client, request, wanted.share, partner.roster.noise_each)
    partner.mask(vector)
    return _term(vector, partner.roster.noise_each)


def noised_term(op: AnyOp, client: Client, wanted: TermWanted) -> Term:
    """With all of the noise, as it will be seen by itself."""
    if not accounting.can_pay(client.books, wanted.share, for_a_sum=True):
        raise ObjectionError("budget")
    client, deviation = _for_sums(op, client), accounting.deviation(client.books, wanted.share)
    return _term(_vector(op, client, _request(op, wanted), wanted.share, deviation), deviation)


def confirm(client: Client, request: Arrivals) -> Confirmed:
    partner = _partner(client, request.operation)
    return Confirmed(signature=partner.confirm(request.survivors, request.consents))


def reveal(client: Client, request: Confirmations) -> Shares:
    return Shares(shares=_partner(client, request.operation).reveal(request.signatures))


def _vector(op: AnyOp, client: Client, request: Payload, share: float, each: float) -> ring.Vector:
    """It ends in a 1, whose sum shows that all masks came off."""
    assert op.summed
    if op.summed.noised and not accounting.pay_for_a_sum(client.books, share):
        raise ObjectionError("budget")
    layout = Layout(op.summed.zero(client.classifier, client.settings, request))
    values = np.append(layout.flatten(op.answer(client, request)), 1)
    if not np.isfinite(values).all():
        raise ObjectionError("unsound")
    vector = ring.encode(values)
    if op.summed.noised:
        vector[:-1] += noise.discrete_gaussian(len(vector) - 1, each)
    return vector


def _term(vector: ring.Vector, deviation: float) -> Term:
    return Term(packed={"vector": torch.from_numpy(ring.pack(vector))}, deviation=deviation)


def _request(op: AnyOp, wanted: TermWanted) -> Payload:
    request: Payload = op.request.from_message(Message(wanted.tensors, wanted.fields))
    return request


def _question(op: AnyOp, client: Client, request: str, share: float) -> str:
    """Equal for two sums whose terms are equal wherever the data is."""
    assert op.summed
    blueprint = client.classifier.blueprint
    network = blueprint.freezing.digest if blueprint.freezing else blueprint.architecture
    draw = (client.settings.seed, client.round) if op.summed.afresh else None
    return hashlib.sha256(repr((op.name, request, share, network, draw)).encode()).hexdigest()


def _for_sums(op: AnyOp, client: Client) -> Client:
    """With the held-back samples that it does not score by itself, if they may count here."""
    assert op.summed
    if Reveals.SCORES not in op.reveals:
        return client
    if not (client.limits.noised_scores if op.summed.noised else client.limits.pooled_scores):
        raise ObjectionError("policy")
    validation, test = client.held_back or (client.data.validation, client.test)
    return replace(client, data=ClientData(client.data.train, validation), test=test)


def _partner(client: Client, operation: str) -> Partner:
    if not (partner := client.member.sums.get(operation)):
        raise ObjectionError("protocol")
    return partner


def _step(
    name: str, answer: Callable[[Client, Any], Answer], request: type[Payload], reply: type[Answer]
) -> AnyOp:
    def respond(client: Client, asked: Payload) -> Answer:
        try:
            answered = answer(client, asked)
        except ObjectionError as error:
            answered = reply(objection=error.objection, exposed=error.exposed)
        is_due = reply is Term or answered.objection == "budget"
        return answered.but(privacy=accounting.spent(client.books)) if is_due else answered

    declined = reply(objection="policy")
    return ClientOp(name, respond, request, reply, (), keeps_epsilon=True, declined=declined)
