"""What holds for any input: in aggregation, the pool, settings and a language model's replies."""

import json
from collections import Counter
from contextlib import suppress
from decimal import Decimal

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion

from fedfill import InputError
from fedfill.methods.fedtextgrad.answers import matches, parse_number
from fedfill.runs.pool.ledger import Ledger
from fedfill.runs.pool.members import Member, apply_cap
from fedfill.runs.records import PoolChange
from fedfill.settings import dump_yaml, parse_yaml, resolve, validate
from fedfill.settings.learning import ServerSettings
from fedfill.settings.whole import fields
from fedfill.synthesis.language.remote import read_completion
from fedfill.synthesis.prompts.writing import CAPTION_BYTES, defused
from fedfill.training.robust import combine

START = {"w": torch.zeros(3)}
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def updates(low, high, **size):
    values = st.lists(st.floats(low, high, width=32), min_size=3, max_size=3)
    return st.lists(
        st.tuples(values.map(lambda v: {"w": torch.tensor(v)}), st.integers(1, 10**9)), **size
    )


@given(updates(-8, 8, min_size=1, max_size=6), st.sampled_from(["mean", "median", "trimmed_mean"]))
def test_an_aggregate_lies_among_the_updates_in_any_order(sent, rule):
    stacked = torch.stack([weights["w"] for weights, _ in sent])
    result, reverse = (
        combine(s, START, ServerSettings(rule=rule))["w"] for s in (sent, sent[::-1])
    )
    assert torch.equal(result, result.clamp(stacked.amin(0), stacked.amax(0)))
    assert result == pytest.approx(reverse, abs=1e-6)


@given(
    updates(-1, 1, min_size=5, max_size=8),
    updates(-(2.0**120), 2.0**120, max_size=2),
    st.sampled_from(
        [
            {"rule": "median"},
            {"rule": "trimmed_mean"},
            {"rule": "krum"},
            {"clip": "median"},
            {"clip": 2},
        ]
    ),
)
def test_two_hostile_updates_cannot_move_a_robust_aggregate_far(honest, hostile, defence):
    result = combine([*hostile, *honest], START, ServerSettings(tolerate=2, **defence))
    assert result["w"].norm() <= 4


@given(st.integers(1, 10**9))
def test_a_claimed_count_is_capped(claim):
    sent = [({"w": torch.ones(3)}, claim), (START, 100)]
    assert combine(sent, START, ServerSettings(max_count=100))["w"].max() <= 0.5


@given(st.lists(st.lists(st.sampled_from("abc"), max_size=6), max_size=6), st.integers(1, 4))
def test_replaying_a_pools_changes_gives_the_newest_of_each_class(rounds, cap):
    ledger, pool, ever = Ledger(), [], []
    for number, labels in enumerate(rounds, 1):
        new = [Member(id=f"{number}-{n}", label=x, round=number) for n, x in enumerate(labels)]
        pool, dropped = apply_cap(pool + new, cap)
        ledger.apply(
            PoolChange(added={m.id: m.label for m in new}, dropped=[m.id for m in dropped])
        )
        ever += new
        assert ledger.pool() == pool
    for label in Counter(member.label for member in ever):
        assert [m for m in pool if m.label == label] == [m for m in ever if m.label == label][-cap:]


@given(st.sampled_from(list(fields())), any_json.map(json.dumps) | st.text())
def test_any_setting_is_refused_or_survives_being_stored(key, value):
    with suppress(InputError):
        settings = resolve(["demo"], None, [f"{key}={value}"])
        stored = dump_yaml(settings.model_dump(mode="json"))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("fedfill.settings.layers.InputError", AssertionError)
            assert validate(parse_yaml(stored, "")) == settings


@given(st.text() | any_json.map(lambda value: json.dumps({"prompts": value})), any_json)
def test_any_reply_gives_a_text_or_a_named_fault(content, noise):
    choice = {"message": {"content": content}, "finish_reason": "stop"}
    for choices in ([choice], noise, [noise], [{"message": noise}]):
        reply = read_completion(ChatCompletion.construct(choices=choices))
        assert isinstance(reply.text, str)
        assert bool(reply.fault) != bool(reply.text)


@given(st.text(), st.decimals(-(10**9), 10**9, places=2))
def test_the_last_answer_line_counts_whatever_came_before(before, number):
    assert parse_number(f"{before}\nAnswer: {number:,}") == Decimal(number)
    assert matches(f"{before}\nAnswer: {number}.", str(number))


@given(st.text(max_size=2000))
def test_a_caption_reaches_the_model_as_a_few_plain_words(caption):
    assert len(defused(caption).encode()) <= CAPTION_BYTES
    assert not set(defused(caption)) & set('<>|{}"\n')
