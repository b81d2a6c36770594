"""The server's side of a sum whose terms it may not see."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

import numpy as np
import torch

from fedfill.base import incidents
from fedfill.base.errors import InputError
from fedfill.engine.client import AnyOp, ClientOp, Reply
from fedfill.engine.payload import Payload
from fedfill.engine.run import Run
from fedfill.engine.sums import messages
from fedfill.engine.sums.layout import Layout
from fedfill.engine.sums.messages import (
    Arrivals,
    Confirmations,
    Introduction,
    Invitation,
    Response,
    Term,
    TermWanted,
)
from fedfill.runs.records import Guarantee
from fedfill.secure import primitives, ring
from fedfill.secure.objections import OBJECTIONS
from fedfill.secure.partner import arrival
from fedfill.secure.roster import MOST_PARTNERS, Offer, Roster, lonely, threshold_of
from fedfill.secure.unmasking import unmask

Call = Callable[[AnyOp, Mapping[str, Any]], Iterator[tuple[str, Any, int]]]

MALFORMED = "its part of the sum was malformed"
IMPOSSIBLE = "the sum is impossible, so a site has not kept to the protocol"


@dataclass(frozen=True)
class Total(Generic[Reply]):
    value: Reply | None = None
    members: Sequence[str] = ()  # whose terms are in it
    left_out: Mapping[str, str] = field(default_factory=dict)  # the others, and why
    samples: int = 0  # that the members of a secure sum say they put in
    deviation: float = 0  # of the noise on each number


class Summation(Generic[Reply]):
    """`open` comes first, then `add` for each term that `wanted` asks for, and then `close`."""

    def __init__(self, run: Run, op: ClientOp[Any, Reply], share: float, call: Call) -> None:
        self._run, self._op, self._share, self._call = run, op, share, call
        self._left: list[str] = []
        self._left_out: dict[str, str] = {}
        self._wanted: TermWanted | None = None
        self._roster: Roster | None = None
        self._arrived: dict[str, Term] = {}
        self._adding = threading.Lock()
        self.privacy: dict[str, Guarantee] = {}

    def open(self, clients: Sequence[str], request: Payload | None) -> None:
        if request is None or not clients:
            return
        if self._run.secure and len(clients) > MOST_PARTNERS:
            raise InputError(
                f"A secure sum has at most {MOST_PARTNERS} clients, and this would have"
                f" {len(clients)}. Use fewer, or set secure.enabled to false."
            )
        self._left = list(clients)
        assert self._op.summed
        self._layout = Layout(
            self._op.summed.zero(self._run.classifier, self._run.settings, request)
        )
        self._sum = np.zeros(len(self._layout) + 1, np.int64)
        if (sealed := self._agree_on_keys(request) if self._run.secure else {}) is not None:
            parts = vars(request.to_message())
            self._wanted = TermWanted(**parts, share=self._share, sealed=sealed)

    def wanted(self, some: Sequence[str]) -> dict[str, TermWanted]:
        return {name: self._wanted for name in some if self._wanted and name in self._left}

    def add(self, client: str, reply: Term, size: int) -> None:
        """Only the running sum is kept."""
        packed = reply.packed.get("vector", torch.empty(0))
        fits = packed.shape == (len(self._sum), ring.BYTES) and packed.dtype == torch.uint8
        vector = ring.unpack(packed.numpy()) if fits and not reply.objection else None
        with self._adding:
            if vector is not None:
                self._sum += vector
            elif not reply.objection:
                self._left_out[client] = MALFORMED
            self._arrived[client] = reply.but(packed={})

    def close(self) -> Total[Reply]:
        if not self._wanted:
            return Total(left_out=self._left_out)
        self._keep(self._arrived.items(), lambda name, _: name not in self._left_out)
        members, roster = sorted(self._left), self._roster
        if not members or (roster and not self._unmask(roster, members)):
            return Total(left_out=self._left_out)
        values = ring.decode(self._sum)
        try:
            if values[-1] != len(members):
                raise ValueError(IMPOSSIBLE)
            value = self._layout.rebuild(values[:-1], len(self._run.data.classes))
        except ValueError:
            return Total(left_out=self._left_out | dict.fromkeys(members, IMPOSSIBLE))
        left_out = {name: why for name, why in self._left_out.items() if name not in members}
        samples = sum(int(roster.counted[name].sum()) for name in members) if roster else 0
        deviation = math.hypot(*(self._arrived[name].deviation for name in members))
        return Total(value, members, left_out, samples, deviation)

    def _agree_on_keys(self, request: Payload) -> dict[str, dict[str, str]] | None:
        name, digest = self._op.name, messages.digest_of(request)
        invitation = Invitation(operation=name, request=digest, share=self._share)
        replies = self._ask(messages.OFFER, invitation, self._is_offer)
        offers: dict[str, Offer] = {name: reply.offer for name, reply in replies.items()}
        while alone := lonely(offers):
            self._leave_out(alone, OBJECTIONS["partners"])
            offers = {name: offers[name] for name in self._left}
        # One that declines is no loss, unlike one that is silent.
        sites = len(offers) + sum(why not in OBJECTIONS.values() for why in self._left_out.values())
        threshold = threshold_of(sites, self._run.settings.secure.dropouts)
        if not self._are_enough(threshold):
            return None
        try:
            self._roster = roster = Roster(offers=offers, threshold=threshold)
        except ValueError:
            self._leave_out(offers, IMPOSSIBLE)
            return None
        shared = self._ask(
            messages.SHARE,
            Introduction(operation=name, roster=roster),
            lambda name, reply: reply.shares.keys() == offers.keys() - {name},
        )
        self._sharers = set(shared)
        if not self._are_enough(threshold):
            return None
        return {to: {by: shared[by].shares[to] for by in shared if by != to} for to in shared}

    def _is_offer(self, name: str, reply: messages.Offered) -> bool:
        """A count that the transport did not believe has been lowered."""
        if not (offer := reply.offer) or not offer.is_from(name):
            return False
        assert self._op.summed
        layers = self._op.summed.layers(self._run.classifier)
        return self._op.only_scores or reply.count * layers == sum(offer.behind)

    def _unmask(self, roster: Roster, survivors: list[str]) -> bool:
        name, statement = self._op.name, arrival(roster, survivors)
        if not self._are_enough(roster.threshold):
            return False
        confirmed = self._ask(
            messages.CONFIRM,
            Arrivals(operation=name, survivors=survivors, consents=self._run.transport.consents()),
            lambda n, r: primitives.is_signed(
                roster.offers[n].identity, statement, r.signature or ""
            ),
        )
        if self._are_enough(roster.threshold, survivors):
            signatures = {name: reply.signature for name, reply in confirmed.items()}
            revealed = self._ask(
                messages.REVEAL,
                Confirmations(operation=name, signatures=signatures),
                lambda _, reply: (
                    {*map(len, reply.shares.values())} == {2 * primitives.SEED_BYTES}
                    and reply.shares.keys() == self._sharers
                ),
            )
            if self._are_enough(roster.threshold, survivors):
                unmask(self._sum, roster, survivors, {n: r.shares for n, r in revealed.items()})
                return True
        return False

    def _ask(self, step: str, request: Payload, fits: Callable[[str, Any], bool]) -> dict[str, Any]:
        replies = self._call(self._run.operations[step], dict.fromkeys(self._left, request))
        return self._keep(((name, reply) for name, reply, _ in replies), fits)

    def _keep(
        self, replies: Iterable[tuple[str, Response]], fits: Callable[[str, Any], bool]
    ) -> dict[str, Any]:
        """Go on with those whose replies are of use."""
        came, exposed = dict(replies), set[str]()
        self._leave_out(set(self._left) - came.keys(), "it dropped out of the sum")
        for name, reply in came.items():
            exposed.update(reply.exposed)
            if reply.privacy:
                self.privacy[name] = reply.privacy
            if reply.objection or not fits(name, reply):
                self._leave_out(
                    [name], OBJECTIONS[reply.objection] if reply.objection else MALFORMED
                )
        if exposed and not self._op.only_scores:
            raise _repeated(self._op, sorted(exposed))
        if exposed:
            names = ", ".join(sorted(exposed))
            incidents.report(f"A sum of scores was not repeated, as that would expose {names}.")
        return {name: came[name] for name in self._left}

    def _leave_out(self, names: Iterable[str], why: str) -> None:
        self._left_out = dict.fromkeys(names, why) | self._left_out
        self._left = [name for name in self._left if name not in self._left_out]

    def _are_enough(self, threshold: int, others: Iterable[str] = ()) -> bool:
        if not (enough := len(self._left) >= threshold):
            why = f"the secure sum needed {threshold} sites, and {len(self._left)} were left"
            self._leave_out([*self._left, *others], why)
        return enough


def _repeated(op: AnyOp, exposed: Sequence[str]) -> InputError:
    return InputError(
        f"The sum of {op.reveals[0]} was stopped, and nothing was unmasked. It was made before over"
        f" other sites or data, and the difference would expose {', '.join(exposed)}.",
        detail="Run it with the same sites and data as before, or with privacy.weights_epsilon. Or"
        " have each site that is named set secure.repeats to true in its policy, and start once"
        " more, even if it is leaving.",
    )
