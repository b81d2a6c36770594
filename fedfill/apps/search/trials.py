"""A search's runs. None of them holds any test data, so no test score exists to steer by."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fedfill.apps.comparison.plan import MOST_RUNS, Common
from fedfill.apps.search.record import SEARCH_FILE, Metric, Search, Trial
from fedfill.apps.search.space import Space, Values
from fedfill.base.errors import InputError
from fedfill.engine.admission import open_run
from fedfill.engine.run import Run
from fedfill.engine.summary import UntrainedError
from fedfill.settings import Settings
from fedfill.settings.section import Role
from fedfill.settings.whole import fields, keys_with, value_of
from fedfill.storage.lock import sole_writer
from fedfill.storage.store import Store

# Neither changes a result, and a trial's history must not be pushed over a real run's.
LEAN = ("subflows=false", "history.enabled=false")

Execute = Callable[[Run], dict[str, Any]]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    space: Space
    search: Search  # as it begins
    trials: int


def plan(common: Common, varied: Sequence[str], metric: Metric | None, trials: int) -> Plan:
    _require_searchable(settings := common.settings())
    if not 2 <= trials <= MOST_RUNS:
        raise InputError(f"--trials must be from 2 to {MOST_RUNS:,}.")
    space = Space.of(replace(common, assignments=[*common.assignments, *LEAN]), varied)
    # Few answers may be right in all of several labels.
    metric = metric or ("balanced_accuracy" if settings.data.multi_label else "accuracy")
    search = Search(varied=sorted(varied), metric=metric, settings=_digest(settings))
    return Plan(space, search, trials)


def run_search(plan: Plan, place: str, execute: Execute) -> Search:
    """Begin, resume or extend it."""
    out = Store.at(place)
    if out.names() and not out.exists(SEARCH_FILE):
        raise InputError(f"{out.url} holds other files than a search's. Choose another --out.")
    with sole_writer(out):
        search = _stored(out, plan.search)
        for number in range(1, plan.trials + 1):
            if number > len(search.trials):
                if (values := _untried(plan.space, search)) is None:
                    logger.info("All values have been tried.")
                    break
                search.trials.append(Trial(values=values))
                out.save(SEARCH_FILE, search)
            if (trial := search.trials[number - 1]).score is None and not trial.fault:
                shown = ", ".join(map("=".join, trial.values.items())) or "your settings"
                logger.info("Trial %d of %d: %s", number, plan.trials, shown)
                _try(plan.space, search, trial, f"{out.url}/trials/{number:03}", execute)
                out.save(SEARCH_FILE, search)
                logger.info("%s", trial.fault or f"It scores {trial.score:.1%} on validation data.")
    return search


def _require_searchable(settings: Settings) -> None:
    if settings.sites.exchange:
        raise InputError(
            "A search does not run over real sites: each trial would take their time, score their"
            " test parts, and give away more sums of the same data. Search in a simulation, on"
            " one site's data or on public data, and then run the winner over the sites."
        )
    if settings.privacy.protects:
        raise InputError(
            "A search does not run under an ε: one run spends the whole budget, and the choice"
            " among runs is not covered. Search without one, on data that needs no protection."
        )
    if not settings.data.validation_fraction:
        raise InputError("A search needs a data.validation_fraction above 0.")
    if settings.services():
        logger.warning("Each trial asks the endpoints anew, and has the whole budget to itself.")


def _digest(settings: Settings) -> str:
    keys = (key for key in fields() if settings.reads(key) and key not in keys_with(Role.NO_EFFECT))
    # Defaults are left out, so that a setting which a later release adds changes nothing.
    own = {
        key: value for key in keys if (value := value_of(settings, key)) != fields()[key].default
    }
    return hashlib.sha256(repr(sorted(own.items())).encode()).hexdigest()[:16]


def _stored(out: Store, wanted: Search) -> Search:
    search = out.load(SEARCH_FILE, Search) if out.exists(SEARCH_FILE) else wanted
    if all(each.score is None and not each.fault for each in search.trials):
        return wanted.model_copy(deep=True)  # whatever stopped its first trial may now be mended
    for name, what in {"varied": "--vary", "metric": "--metric", "settings": "settings"}.items():
        if getattr(search, name) != getattr(wanted, name):
            raise InputError(f"{out.url} holds a search with other {what}. Choose another --out.")
    return search


def _untried(space: Space, search: Search) -> Values | None:
    if not search.trials:
        return {}
    tried = [each.values for each in search.trials]
    scores = [(each.values, each.score or 0) for each in search.trials[1:]]
    return next((values for values in space.proposals(scores) if values not in tried), None)


def _try(space: Space, search: Search, trial: Trial, place: str, execute: Execute) -> None:
    try:
        settings = space.settings(trial.values)
    except InputError as error:  # each value is valid by itself, but they may not go together
        trial.fault = " ".join(str(error).split())
        return
    with open_run(settings, place, set_aside=not Store.at(place).s3, goes_on=False) as run:
        search.data = search.data or run.data.fingerprint
        if run.data.fingerprint != search.data:
            raise InputError("The data has changed since the search began. Choose another --out.")
        if not (samples := sum(len(each.validation) for each in run.data.clients.values())):
            raise InputError("No sample is held back. Raise data.validation_fraction.")
        try:
            summary = execute(replace(run, data=replace(run.data, test=None)))
        except UntrainedError as error:
            trial.fault = str(error).partition(". ")[0] + "."
            return
    key = "validation_accuracy" if search.metric == "accuracy" else search.metric
    if summary.get(key) is None:
        raise InputError(
            f"The validation data gives no {search.metric}, as when it lacks a class. Raise"
            " data.validation_fraction, or choose another --metric."
        )
    trial.score, search.samples = summary[key], samples
