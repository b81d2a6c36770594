"""comparison.json: how each recipe did, and what that says of synthetic data."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel

from fedfill.comparison.figures import Difference, Spread
from fedfill.comparison.plan import Trial
from fedfill.curation.redaction import Redaction
from fedfill.errors import InputError
from fedfill.methods.hpfl.figures import TITLES, Figures
from fedfill.report.costs import cost_ledger, total
from fedfill.report.results import OWN_FIGURES, Result
from fedfill.settings import Settings
from fedfill.storage.run_folder import RunFolder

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
    plug_ins: dict[str, dict[str, Spread]] = {}  # by condition, then by figure
    figures: dict[str, Spread] = {}  # a prompt method's own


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
class Finished:
    folder: RunFolder
    settings: Settings
    summary: dict[str, Any]

    @property
    def alone(self) -> bool:
        return self.settings.training.own_layers == "all"

    @property
    def role(self) -> Role:
        if self.settings.exchanges_prompts:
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
        summary = Redaction.of(folder, trial.settings.sharing).values(folder.summary())
        if summary["scored_on"] == "nothing":
            raise InputError(f"No site gave scores to {folder.url}, so it cannot be compared.")
        arms.setdefault(trial.recipe, []).append(Finished(folder, trial.settings, summary))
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
    variant.curves_on = Result.read(arms[trials[0].recipe][0].folder).rounds_scored_on
    variant.verdict = [verdict_on(each, baseline) for each in standings if each.role == "synthetic"]
    if variant.verdict and free and not any(arms[r][0].settings.tuning.enabled for r in free):
        variant.verdict.append(
            f"{baseline} is a weak baseline. Before you pay, compare with tuned."
        )
    variant.verdict += verdicts_on_prompts([each for each in standings if each.role == "prompts"])
    return variant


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
        set_aside=sum(not (run.summary.get("warm_start") or {}).get("used", True) for run in runs),
        plug_ins=_plug_ins(runs),
        figures={
            name: Spread.of([run.summary[name] for run in runs])
            for name in OWN_FIGURES
            if _mean(runs, name) is not None
        },
    )


def verdict_on(standing: Standing, baseline: str | None) -> str:
    recipe, gain, seeds = standing.recipe, standing.gain, len(standing.accuracy.by_seed)
    if gain is None:
        return f"Whether synthetic data helped {recipe} is unknown. Add a recipe without it: tuned."
    if standing.set_aside == seeds:
        finding = f"Synthetic data was useless, and {recipe} left its warm start out"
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
    for name, start, against in (
        ("cm", "zero_shot_cm", "zero-shot CLIP"),
        ("accuracy", "initial_accuracy", "its first prompt"),
    ):
        if name in own and start in own:
            sentences.append(gain(name, own[name], against, own[start]))
    for other in others:
        theirs = other.figures | {"accuracy": other.accuracy}
        names = sorted({"local", "cm"} & own.keys() & theirs.keys()) or ["accuracy"]
        sentences += [gain(name, own[name], other.recipe, theirs[name]) for name in names]
    return sentences


def _plug_ins(runs: Sequence[Finished]) -> dict[str, dict[str, Spread]]:
    found = [run.summary.get("plug_ins") for run in runs]
    by_seed = [Figures(**each).rows() for each in found if each]
    table: dict[str, dict[str, Spread]] = {}
    for condition in by_seed[0] if by_seed else ():
        for figure in TITLES:
            values = [getattr(rows[condition], figure) for rows in by_seed if condition in rows]
            if len(values) == len(runs) and None not in values:
                table.setdefault(condition, {})[figure] = Spread.of(values)
    return table


def _mean(runs: Sequence[Finished], key: str) -> float | None:
    values = [run.summary.get(key) for run in runs]
    return None if None in values else fmean(value or 0 for value in values)


def _worst(by_seed: list[list[float]]) -> Spread | None:
    return Spread.of([min(each) for each in by_seed]) if by_seed and all(by_seed) else None
