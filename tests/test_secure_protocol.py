"""The protocol by itself: what it adds up, and what a coordinator that lies can get."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from fedfill.apps.site.policy import SecurePolicy
from fedfill.apps.site.state import SiteState
from fedfill.secure import primitives, ring
from fedfill.secure.objections import ObjectionError
from fedfill.secure.partner import Member, Partner
from fedfill.secure.repeats import EarlierSums
from fedfill.secure.roster import Roster, Terms, threshold_of
from fedfill.secure.unmasking import unmask
from fedfill.storage.store import Store

QUESTION = "a" * 64


class Session:
    def __init__(self, members, data="same", **terms):
        self.data = data
        self.partners = {
            name: Partner(
                name,
                member,
                Terms(
                    **{"question": QUESTION, "behind": (10,), "repeatable": member.repeatable}
                    | {"lock": member.lock}
                    | terms.get(name, {})
                ),
            )
            for name, member in members.items()
        }
        offers = {name: each.offer for name, each in self.partners.items()}
        self.roster = Roster(offers=offers, threshold=threshold_of(len(offers)))

    def masked(self, values):
        sealed = {name: each.share(self.roster) for name, each in self.partners.items()}
        vectors = {name: ring.encode(np.array(own, float)) for name, own in values.items()}
        for name, vector in vectors.items():
            boxes = {sender: own[name] for sender, own in sealed.items() if sender != name}
            self.partners[name].receive(boxes, self.data)
            self.partners[name].mask(vector)
        return {name: ring.unpack(ring.pack(vector)) for name, vector in vectors.items()}

    def total(self, values, consents=()):
        masked, names = self.masked(values), sorted(values)
        signatures = {name: self.partners[name].confirm(names, consents) for name in names}
        shares = {name: self.partners[name].reveal(signatures) for name in names}
        unmask(total := sum(masked.values()), self.roster, names, shares)
        return ring.decode(total)


def members(names="abcd"):
    return {name: Member() for name in names}


def objection_to(step, *arguments):
    with pytest.raises(ObjectionError) as caught:
        step(*arguments)
    return caught.value.objection, *caught.value.exposed


@given(
    st.lists(st.lists(st.integers(-(10**9), 10**9), min_size=3, max_size=3), min_size=3, max_size=4)
)
def test_the_sum_is_exact_whether_or_not_one_drops_out(rows):
    values = {name: np.array(row) / 64 for name, row in zip("abcd", rows, strict=False)}
    assert Session(members()).total(values).tolist() == sum(values.values()).tolist()


def test_a_masked_vector_is_uniform_and_so_is_the_sum_until_it_is_unmasked():
    masked = Session(members()).masked(dict.fromkeys("abcd", [0] * (2 * ring.CHUNK + 5)))
    for vector in (*masked.values(), sum(masked.values())):
        bits = np.unpackbits(ring.pack(vector), axis=1)
        assert np.abs(bits.mean(0) - 0.5).max() < 0.02
        assert len(np.unique(vector)) == len(vector)


@pytest.mark.parametrize("value", [ring.LARGEST / 4, -ring.LARGEST / 4, 1e300])
def test_a_term_that_could_overflow_the_sum_is_never_sent(value):
    assert objection_to(Session(members()).masked, {"a": [value]}) == ("overflow",)


def test_terms_just_within_their_room_add_up():
    value = ring.LARGEST / 4 - 1
    total = Session(members()).total(dict.fromkeys("abcd", (value, -value)))
    assert total.tolist() == [4 * value, -4 * value]


def test_no_step_is_taken_twice():
    (session := Session(members())).masked(dict.fromkeys("abcd", (1,)))
    assert objection_to(session.partners["a"].mask, ring.encode(np.ones(1))) == ("protocol",)
    session.partners["b"].confirm(list("abcd"))
    assert objection_to(session.partners["b"].confirm, list("abc")) == ("protocol",)


def test_telling_sites_of_different_arrivals_opens_nothing():
    """With both kinds of share for d, its vector would lie open."""
    (session := Session(members("abcdefg"))).masked(dict.fromkeys("abcdefg", (1,)))
    told = dict.fromkeys("abcd", "abcdefg") | dict.fromkeys("efg", "abcefg")
    signatures = {name: session.partners[name].confirm(list(told[name])) for name in told}
    for partner in session.partners.values():
        assert objection_to(partner.reveal, signatures) == ("protocol",)


def test_too_few_arrivals_and_too_low_a_threshold_are_refused():
    (session := Session(members())).masked(dict.fromkeys("ab", (1,)))
    assert objection_to(session.partners["a"].confirm, ["a", "b"]) == ("protocol",)
    with pytest.raises(ValidationError, match="two thirds"):
        Roster(offers=session.roster.offers, threshold=2)


def test_sites_that_were_sent_different_models_are_not_added_up():
    with pytest.raises(ValidationError, match="different things"):
        Session(members(), a={"question": "b" * 64})


def test_a_key_that_the_coordinator_swapped_is_noticed():
    session = Session(members())
    own = primitives.public_key(primitives.new_seed())
    forged = session.roster.offers["b"].model_copy(update={"mask_key": own})
    roster = Roster(offers=session.roster.offers | {"b": forged}, threshold=3)
    assert objection_to(session.partners["a"].share, roster) == ("protocol",)


@pytest.mark.parametrize("invented", ["c", "x"])
def test_pinned_keys_keep_invented_partners_out(invented):
    real = members("bc")
    pinned = {name: primitives.identity_of(each.key) for name, each in real.items()}
    careful = {"a": Member(pinned=pinned)}
    assert Session(careful | real).total(dict.fromkeys("abc", (1,))).tolist() == [3]
    session = Session(careful | real | {invented: Member()})
    assert objection_to(session.partners["a"].share, session.roster) == ("stranger",)


def test_partners_uphold_the_terms_of_a_site():
    for terms in ({"least_partners": 3}, {"least_count": 35}):
        (session := Session(members(), a=terms)).masked(dict.fromkeys("abc", (1,)))
        assert objection_to(session.partners["b"].confirm, list("abc")) == ("partners",)


def test_the_least_count_is_of_the_total():
    counts = {"a": (4, 4, 5), "b": (4, 4, 25), "c": (4, 0, 0)}
    least = {"a": 10, "b": 50, "c": 10}
    terms = {name: {"behind": counts[name], "least_count": 10} for name in counts}
    counted = Session(members("abc"), **terms).roster.counted
    assert {n: own.tolist() for n, own in counted.items()} == {
        "a": [4, 0, 5], "b": [4, 0, 25], "c": [4, 0, 0],
    }  # fmt: skip
    # Once b withholds its own, the others' are too few as well.
    terms = {name: terms[name] | {"least_count": least[name]} for name in counts}
    assert not np.any(list(Session(members("abc"), **terms).roster.counted.values()))


def test_shared_noise_is_enough_after_drop_outs_and_collusion():
    terms = {"a": {"noise": 6, "colluders": 1}, "b": {"noise": 3, "colluders": 3}}
    roster = Session(members("abcdefghij"), **terms).roster
    assert (roster.threshold, roster.noise_each) == (7, 6 / 4**0.5)


@pytest.fixture
def remembering(tmp_path):
    def sites(names, agreed=""):
        earlier = {name: EarlierSums(Store(tmp_path / name)) for name in names}
        return {name: Member(repeatable=name in agreed, earlier=earlier[name]) for name in names}

    return sites


def again(sites, consents=(), **more):
    return Session(sites, **more).total(dict.fromkeys(sites, (1,)), consents).tolist()


def test_a_repeated_sum_needs_the_consent_of_whom_it_exposes(remembering):
    assert again(remembering("abcd", "d")) == again(remembering("abcd", "d")) == [4]
    assert objection_to(again, remembering("abd", "d")) == ("repeat", "c")
    assert objection_to(again, remembering("abcde", "d")) == ("repeat", "e")
    assert objection_to(lambda: again(remembering("abcd", "d"), data="new")) == ("repeat", "a")
    assert again(remembering("abc")) == [3]
    assert again(remembering("abce", "e")) == [4]


def test_a_consent_speaks_for_a_site_that_has_left():
    def sites(names, **agreeing):
        return {n: SiteState(n).member(SecurePolicy(repeats=n in agreeing)) for n in names}

    again(sites("abcd"))
    assert SiteState("d").consents() == []
    sites("cd", c=True, d=True)  # each starts once more
    of_c, of_d = SiteState("c").consents(), SiteState("d").consents()
    assert objection_to(again, sites("abc"), of_c) == ("repeat", "d")
    assert again(sites("abc"), of_d) == again(sites("abc")) == [3]


def test_a_consent_that_was_taken_back_opens_no_later_sum():
    def sites(names):
        return {name: SiteState(name).member(SecurePolicy()) for name in names}

    SiteState("d").member(SecurePolicy(repeats=True))
    assert (published := SiteState("d").consents())
    again(sites("abcd"))
    assert objection_to(again, sites("abc"), published) == ("repeat", "d")


def test_a_site_that_is_in_every_sum_can_be_exposed_too(remembering):
    for names in ("abcx", "abx", "acx"):
        again(remembering(names, "abc"))
    assert objection_to(again, remembering("bcx", "abc")) == ("repeat", "x")


def test_noised_sums_may_be_repeated(remembering):
    again(remembering("abcd"))
    assert again(remembering("abc"), **{name: {"noise": 1} for name in "abc"}) == [3]
