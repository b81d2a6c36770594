"""A site's side of one sum. Its seeds are only ever in memory, so a restart is a drop-out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedfill.secure import primitives, ring
from fedfill.secure.objections import Objection, ObjectionError
from fedfill.secure.primitives import SEED_BYTES
from fedfill.secure.repeats import EarlierSums
from fedfill.secure.roster import Offer, Roster, Terms


@dataclass(frozen=True)
class Member:
    """What a site brings to every sum."""

    key: Ed25519PrivateKey = field(default_factory=Ed25519PrivateKey.generate)
    pinned: Mapping[str, str] = field(default_factory=dict)  # the only partners, with their keys
    least_partners: int = 1
    repeatable: bool = True
    earlier: EarlierSums | None = None
    lock: str | None = None  # while it is not repeatable
    sums: dict[str, "Partner"] = field(default_factory=dict)  # under way, by their operation


class Partner:
    """Each step is taken once and in turn, and an objection ends them."""

    def __init__(self, name: str, member: Member, terms: Terms) -> None:
        self._name, self._member, self._next = name, member, "share"
        # Noise is drawn anew each time, and paid for.
        self._earlier = None if terms.noise else member.earlier
        self._cipher_seed, self._pair_seed, self._own_seed = (primitives.new_seed() for _ in "123")
        offer = Offer(
            **dict(terms),
            identity=primitives.identity_of(member.key),
            cipher_key=primitives.public_key(self._cipher_seed),
            mask_key=primitives.public_key(self._pair_seed),
        )
        signature = primitives.sign(member.key, offer.statement(name))
        self.offer = offer.model_copy(update={"signature": signature})

    def share(self, roster: Roster) -> dict[str, str]:
        """For each partner, its shares of the two seeds, which only it can read."""
        self._begin("share")
        others = {name: offer for name, offer in roster.offers.items() if name != self._name}
        pinned, count = self._member.pinned, len(roster.names)
        _require(roster.offers.get(self._name) == self.offer, "protocol")
        _require(all(offer.is_from(name) for name, offer in others.items()), "protocol")
        _require(len({each.identity for each in roster.offers.values()}) == count, "protocol")
        if pinned:
            _require(all(pinned.get(n) == o.identity for n, o in others.items()), "stranger")
        self.roster = roster
        self._channels = {
            name: primitives.agree(self._cipher_seed, offer.cipher_key)
            for name, offer in others.items()
        }
        pairs, owns = (
            primitives.split(seed, roster.threshold, count)
            for seed in (self._pair_seed, self._own_seed)
        )
        shares = {name: a + b for name, a, b in zip(roster.names, pairs, owns, strict=True)}
        self._held, self._next = {self._name: shares[self._name]}, "receive"
        return {
            name: primitives.seal(key, shares[name], self._context(self._name, name))
            for name, key in self._channels.items()
        }

    def receive(self, sealed: Mapping[str, str], data: str, gist: str = "") -> ring.Vector:
        """Take the others' shares, and return how many samples are to go into each part.

        `data` is a digest of those that it has. The sum is on record under its question, or under
        the `gist`: a plainer question, whose answer it gives away.
        """
        self._begin("receive")
        self._question = gist or self.offer.question
        try:
            for name, box in sealed.items():
                context = self._context(name, self._name)
                self._held[name] = primitives.unseal(self._channels[name], box, context)
        except (InvalidTag, KeyError, ValueError):
            raise ObjectionError("protocol") from None
        _require(len(self._held) >= self.roster.threshold, "protocol")
        _require(self._name not in self.roster.let_down(self._held), "partners")
        counted = self.roster.counted[self._name]
        marks = [str(int(count > 0)) for count in counted]
        # A class that it lacks may join the run. Earlier releases marked those too.
        held = "".join(mark for mark, own in zip(marks, self.offer.behind, strict=True) if own)
        data, older = f"{data} {held}", data + "".join(marks)
        guarded = None if self.offer.repeatable else self._earlier
        if guarded and guarded.had_other_data(self._question, data, older):
            raise ObjectionError("repeat", [self._name])
        self._data, self._next = data, "mask"
        return counted

    def mask(self, vector: ring.Vector) -> None:
        """In place."""
        self._begin("mask")
        _require(ring.has_room(vector, len(self.roster.names)), "overflow")
        pairs = [
            (
                primitives.agree(self._pair_seed, self.roster.offers[name].mask_key),
                self._name < name,
            )
            for name in self._held.keys() - {self._name}
        ]
        ring.add_masks(vector, [(self._own_seed, True), *pairs])
        if self._earlier:
            self._earlier.note(self._question, self._data)
        self._next = "confirm"

    def confirm(self, survivors: Sequence[str], consents: Collection[str] = ()) -> str:
        """Sign the list of those whose vectors arrived, so that all are known to have the same."""
        self._begin("confirm")
        today = {name: offer.repeatable for name, offer in self.roster.offers.items()}
        self._cohort = {name: today[name] for name in self._held if name in survivors}
        _require(sorted(self._cohort) == list(survivors) and self._name in survivors, "protocol")
        _require(len(survivors) >= self.roster.threshold, "protocol")
        _require(not self.roster.let_down(survivors), "partners")
        if earlier := self._earlier:
            earlier.take_consents(self._question, consents)
            if exposed := earlier.exposed(self._question, self._cohort, today):
                raise ObjectionError("repeat", exposed)
        self._next = "reveal"
        return primitives.sign(self._member.key, arrival(self.roster, survivors))

    def reveal(self, signatures: Mapping[str, str]) -> dict[str, str]:
        """Of each site one share, and never both."""
        self._begin("reveal")
        statement = arrival(self.roster, sorted(self._cohort))
        confirmed = sum(
            primitives.is_signed(self.roster.offers[name].identity, statement, signatures[name])
            for name in signatures.keys() & self._cohort.keys()
        )
        _require(confirmed >= self.roster.threshold, "protocol")
        if self._earlier:
            locks = {n: lock for n in self._cohort if (lock := self.roster.offers[n].lock)}
            self._earlier.note_opening(self._question, self._cohort, locks)
        return {
            name: (both[SEED_BYTES:] if name in self._cohort else both[:SEED_BYTES]).hex()
            for name, both in self._held.items()
        }

    def _begin(self, step: str) -> None:
        due, self._next = self._next, ""
        _require(step == due, "protocol")

    def _context(self, sender: str, recipient: str) -> str:
        """So shares open only where both have the same roster."""
        return repr((self.roster.digest, sender, recipient))


def arrival(roster: Roster, survivors: Sequence[str]) -> str:
    return f"fedfill arrival {roster.digest} {list(survivors)}"


def _require(condition: bool, objection: Objection) -> None:
    if not condition:
        raise ObjectionError(objection)
