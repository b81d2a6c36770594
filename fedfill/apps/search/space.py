"""The settings that a search may vary, and the values to try next."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from fedfill.apps.comparison.plan import Common
from fedfill.base.errors import InputError, require_known
from fedfill.base.seeds import derive_seed
from fedfill.settings import Settings
from fedfill.settings.section import Role
from fedfill.settings.whole import covers, fields, keys_with, value_of

Values = dict[str, str]  # as they would be typed

RANGE = re.compile(r"([\d.e+-]*\d)\.\.([\d.e+-]+)")
# Other values would make it another problem, or score it on other samples.
GIVEN = ("seed", "data", "clients", "sites", "privacy", "secure", "sharing")
RANDOM_TRIALS = 5  # before the scores so far steer the next
GUIDED_DRAWS, MOST_DRAWS = 10, 1000  # in quest of values that are new


@dataclass(frozen=True)
class Space:
    common: Common
    axes: dict[str, BaseDistribution]

    @classmethod
    def of(cls, common: Common, varied: Sequence[str]) -> Self:
        axes = dict(_axis(common, each) for each in varied)
        if len(axes) < len(varied):
            raise InputError("A setting is varied twice. Give all its values in one --vary.")
        return cls(common, axes)

    def settings(self, values: Mapping[str, str]) -> Settings:
        return _with(self.common, values)

    def proposals(self, scores: Sequence[tuple[Values, float]]) -> Iterator[Values]:
        """The most promising come first. The same scores give the same ones."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        seed = derive_seed(self.settings({}).seed, len(scores), "search") % 2**32
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for values, score in scores:
            params = {key: _as_drawn(axis, values[key]) for key, axis in self.axes.items()}
            study.add_trial(
                optuna.trial.create_trial(params=params, distributions=self.axes, value=score)
            )
        for draw in range(MOST_DRAWS):
            if draw == GUIDED_DRAWS:
                study.sampler = optuna.samplers.RandomSampler(seed)
            drawn = study.ask(self.axes).params
            yield {key: _as_typed(axis, drawn[key]) for key, axis in self.axes.items()}


def _axis(common: Common, varied: str) -> tuple[str, BaseDistribution]:
    key, _, text = map(str.strip, varied.partition("="))
    span = RANGE.fullmatch(text)
    values = span.groups() if span else tuple(dict.fromkeys(map(str.strip, text.split(","))))
    if not all(values) or len(values) < 2:
        raise InputError(f"--vary takes KEY=A,B or KEY=LOW..HIGH, but got {varied}.")
    require_known("setting", key, fields())
    if (covers(GIVEN, key) and key != "clients.per_round") or key in keys_with(Role.NO_EFFECT):
        raise InputError(f"{key} is no choice for a search. `fedfill compare --vary` can vary it.")
    settings = [_with(common, {key: value}) for value in values]
    if not any(each.reads(key) for each in settings):
        raise InputError(
            f"{settings[0].method} does not read {key}, so every trial would be alike."
        )
    if not span:
        return key, CategoricalDistribution(values)
    low, high = (value_of(each, key) for each in settings)
    if {type(low), type(high)} not in ({int}, {float}) or low >= high:
        raise InputError(f"{text} is no range of {key}. Give the lower number first, or a list.")
    is_wide = 0 < 10 * low <= high
    return key, (IntDistribution if type(low) is int else FloatDistribution)(low, high, log=is_wide)


def _with(common: Common, values: Mapping[str, str]) -> Settings:
    assignments = [*common.assignments, *map("=".join, values.items())]
    return replace(common, assignments=assignments).settings()


def _as_typed(axis: BaseDistribution, drawn: object) -> str:
    """No validation data can tell a third digit."""
    if not isinstance(axis, FloatDistribution):
        return str(drawn)
    return str(min(max(float(f"{drawn:.2g}"), axis.low), axis.high))


def _as_drawn(axis: BaseDistribution, typed: str) -> object:
    is_choice = isinstance(axis, CategoricalDistribution)
    return typed if is_choice else axis.to_external_repr(float(typed))
