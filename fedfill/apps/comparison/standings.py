"""comparison.json: how each recipe did, and what that says of synthetic data."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product, zip_longest
from statistics import fmean
from typing import Literal

from pydantic import BaseModel, Field

from fedfill.apps.comparison.figures import Difference, Spread
from fedfill.apps.comparison.plan import Trial
from fedfill.base.errors import InputError
from fedfill.engine.method import method_of
from fedfill.engine.presentation import Breakdown, Figure
from fedfill.report.costs import cost_ledger, total
from fedfill.report.results import Result
from fedfill.runs.redaction import Redaction
from fedfill.runs.run_folder import RunFolder
from fedfill.settings.registry import SOLVED

Role = Literal["baseline", "synthetic", "bound", "prompts"]


class Arrival(BaseModel):
    """What it took to reach the target."""

    rounds: float
    seconds: float
    bytes: float


class Standing(BaseModel):
    recipe: str
    role: Role
    accuracy: Spread
    validation_accuracy: float | None
    gain: Difference | None  # over the variant's baseline
    to_target: list[Arrival | None]  # by seed
    worst_client: Spread | None  # on its validation images
    worst_domain: Spread | None
    by_domain: dict[str, float]
    accuracy_by_round: list[float | None]
    images_generated: float
    seconds: float
    fees: float | None
    set_aside: int  # seeds in which the synthetic images were found useless, and left out
    plug_ins: dict[str, dict[str, Spread]] = {}  # a method's breakdown: by condition, then column
    figures: dict[str, Spread] = {}  # a method's own
    # The method's words for the last three.
    left_out: str = Field(default="it", exclude=True)
    breakdown: Breakdown = Field(default=Breakdown(), exclude=True)
    declared: list[Figure] = Field(default=[], exclude=True)


class Variant(BaseModel):
    name: str
    baseline: str | None  # the strongest on validation data of those that generate nothing
    target: list[float]  # by seed
    standings: list[Standing]
    verdict: list[str] = []
    zero_shot: float | None = None
    curves_on: str = "test"  # the data that `accuracy_by_round` is of


class Comparison(BaseModel):
    format: Literal[1] = 1
    seeds: list[int]
    scored_on: str
    variants: list[Variant]


@dataclass(frozen=True)
class Finished(Result):
    @property
    def role(self) -> Role:
        if not method_of(self.settings).serves_weights:
            return "prompts"
        if self.alone or self.settings.clients.pooled:
            return "bound"
        return "synthetic" if self.settings.generates else "baseline"

    @property
    def scores(self) -> tuple[float, dict[str, float]]:
        """Overall and by domain. Clients that train alone are scored by their own models."""
        if self.alone and (own := self.summary["own_models"]):
            return own["accuracy"], own["by_domain"]
        by_domain = self.summary["by_domain"].items()
        return self.summary["accuracy"] or 0, {name: each["accuracy"] for name, each in by_domain}

    @property
    def set_aside(self) -> str | None:
        return next(filter(None, (p.set_aside(self.summary) for p in self.presentations)), None)

    @property
    def breakdown(self) -> Breakdown:
        found = (each.breakdown(self.summary) for each in self.presentations)
        return next(filter(None, found), Breakdown())

    def arrival(self, target: float) -> Arrival | None:
        curve = [] if self.alone or self.role == "prompts" else self.summary["accuracy_by_round"]
        number = next((n for n, each in enumerate(curve, 1) if (each or 0) >= target), None)
        if number is None:
            return None
        spent = {key: value or 0 for key, value in total(cost_ledger(self.folder)[:number]).items()}
        return Arrival(
            rounds=number, seconds=spent["seconds"], bytes=spent["bytes_down"] + spent["bytes_up"]
        )


def judge(name: str, trials: Sequence[Trial], out: str, target: float | None) -> Variant:
    """Without a target, each seed's is the baseline's final accuracy."""
    arms: dict[str, list[Finished]] = {}
    for trial in trials:
        folder = RunFolder(f"{out}/{trial.key}")
        summary = Redaction.of(folder, trial.settings.sharing).values(Result.read(folder).summary)
        if summary["scored_on"] == "nothing":
            raise InputError(f"No site gave scores to {folder.url}, so it cannot be compared.")
        run = Finished(folder.name, folder, summary, trial.settings)
        arms.setdefault(trial.recipe, []).append(run)
    if len({run.folder.record().inputs["data"] for runs in arms.values() for run in runs}) > 1:
        raise InputError(f"The runs in {out} had different data. Choose another --out.")
    free = [recipe for recipe, runs in arms.items() if runs[0].role == "baseline"]
    baseline = max(
        free, key=lambda recipe: _mean(arms[recipe], "validation_accuracy") or 0, default=None
    )
    finals = [run.scores[0] for run in arms[baseline or next(iter(arms))]]
    targets = finals if target is None else [target] * len(finals)
    standings = [
        _standing(recipe, runs, targets, finals if baseline not in (None, recipe) else None)
        for recipe, runs in arms.items()
    ]
    variant = Variant(name=name, baseline=baseline, target=targets, standings=standings)
    variant.curves_on = arms[trials[0].recipe][0].rounds_scored_on
    variant.verdict = [verdict_on(each, baseline) for each in standings if each.role == "synthetic"]
    if variant.verdict and free and (better := _missing_baseline(arms, free)):
        variant.verdict.append(
            f"{baseline} is a weak baseline. Before you pay, compare with {better}."
        )
    variant.verdict += verdicts_on_prompts([each for each in standings if each.role == "prompts"])
    return variant


def _missing_baseline(arms: dict[str, list[Finished]], free: list[str]) -> str | None:
    frozen = {name for name, runs in arms.items() if runs[0].settings.model.trains != "all"}
    if frozen:
        return SOLVED if frozen.isdisjoint(free) else None
    return None if any(arms[name][0].settings.tuning.enabled for name in free) else "tuned"


def _standing(
    recipe: str, runs: list[Finished], targets: list[float], baseline: list[float] | None
) -> Standing:
    accuracies, domains = zip(*(run.scores for run in runs), strict=True)
    shared = [run.summary for run in runs if not run.alone]  # where the global model counts
    clients = [[right / seen for right, seen in each["by_client"].values()] for each in shared]
    curves = zip_longest(*(each["accuracy_by_round"] for each in shared))
    return Standing(
        recipe=recipe,
        role=runs[0].role,
        accuracy=Spread.of(accuracies),
        validation_accuracy=_mean(runs, "validation_accuracy") if shared else None,
        gain=Difference.of(accuracies, baseline) if baseline else None,
        to_target=[run.arrival(target) for run, target in zip(runs, targets, strict=True)],
        worst_client=_worst(clients),
        worst_domain=_worst([list(each.values()) for each in domains]),
        by_domain={d: fmean(each[d] for each in domains if d in each) for d in sorted(domains[0])},
        accuracy_by_round=[None if None in each else fmean(each) for each in curves],
        images_generated=_mean(runs, "images_generated") or 0,
        seconds=_mean(runs, "seconds") or 0,
        fees=_mean(runs, "money") if "money" in runs[0].summary else 0,
        set_aside=sum(bool(run.set_aside) for run in runs),
        plug_ins=_by_condition([run.breakdown for run in runs]),
        figures={
            each.key: Spread.of([run.summary[each.key] for run in runs])
            for each in runs[0].figures
            if _mean(runs, each.key) is not None
        },
        left_out=runs[0].set_aside or "it",
        breakdown=runs[0].breakdown,
        declared=runs[0].figures,
    )


def verdict_on(standing: Standing, baseline: str | None) -> str:
    recipe, gain, seeds = standing.recipe, standing.gain, len(standing.accuracy.by_seed)
    if gain is None:
        return f"Whether synthetic data helped {recipe} is unknown. Add a recipe without it: tuned."
    if standing.set_aside == seeds:
        finding = f"Synthetic data was useless, and {recipe} left {standing.left_out} out"
    elif not standing.images_generated:
        finding = f"{recipe} had no synthetic data drawn"
    elif gain.interval is None:
        finding = f"One seed cannot tell whether synthetic data helped {recipe}"
    elif gain.interval[0] > 0:
        finding = f"Synthetic data helped {recipe}"
    elif gain.interval[1] < 0:
        finding = f"Synthetic data did not pay, as {recipe} is worse than a recipe without it"
    else:
        finding = f"Synthetic data made no clear difference to {recipe}"
    return f"{finding}: {gain} points against {baseline}."


def verdicts_on_prompts(standings: Sequence[Standing]) -> list[str]:
    """The first recipe against its own untrained start, and against each of the others."""

    def gain(name: str, own: Spread, against: str, other: Spread) -> str:
        points = Difference.of(own.by_seed, other.by_seed)
        return f"{standings[0].recipe}'s {name} is {points} points against {against}."

    if not standings:
        return []
    (first, *others), sentences = standings, []
    own = first.figures | {"accuracy": first.accuracy}
    for start in first.declared:
        name, against = start.start_of or ("", "")
        if name in own and start.key in own:
            sentences.append(gain(name, own[name], against, own[start.key]))
    decisive = {each.key for each in first.declared if each.decisive}
    for other in others:
        theirs = other.figures | {"accuracy": other.accuracy}
        names = sorted(decisive & own.keys() & theirs.keys()) or ["accuracy"]
        sentences += [gain(name, own[name], other.recipe, theirs[name]) for name in names]
    return sentences


def _by_condition(by_seed: Sequence[Breakdown]) -> dict[str, dict[str, Spread]]:
    """The cells that every seed has."""
    table: dict[str, dict[str, Spread]] = {}
    for condition, column in product(by_seed[0].rows, by_seed[0].columns):
        found = (each.rows.get(condition, {}).get(column) for each in by_seed)
        if len(values := [value for value in found if value is not None]) == len(by_seed):
            table.setdefault(condition, {})[column] = Spread.of(values)
    return table


def _mean(runs: Sequence[Finished], key: str) -> float | None:
    values = [run.summary.get(key) for run in runs]
    return None if None in values else fmean(value or 0 for value in values)


def _worst(by_seed: list[list[float]]) -> Spread | None:
    return Spread.of([min(each) for each in by_seed]) if by_seed and all(by_seed) else None
