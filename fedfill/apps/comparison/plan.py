"""The runs of a comparison. A seed fixes the split and the order of clients in every recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path

from fedfill.base.errors import InputError, require_known
from fedfill.base.slugs import slug
from fedfill.settings import Settings, resolve
from fedfill.settings.presets import names_a_recipe
from fedfill.settings.presets import recipes as known_recipes
from fedfill.settings.registry import PLAIN, USUAL_RECIPES, WITHOUT_GENERATOR
from fedfill.settings.whole import stack

MOST_RUNS = 1000


@dataclass(frozen=True)
class Trial:
    variant: str  # such as "clients.alpha=0.1", or empty where nothing varies; it has no paths
    place: str  # the variant as it was typed, which names its folder
    recipe: str  # presets joined by +
    settings: Settings

    @property
    def key(self) -> str:
        variant = f"{slug(self.place)}/" if self.place else ""
        return f"runs/{variant}{self.recipe}-{self.settings.seed}"


@dataclass(frozen=True)
class Common:
    presets: Sequence[str]
    file: Path | None
    assignments: Sequence[str]

    def settings(self, *more: str) -> Settings:
        return resolve([*self.presets, *more], self.file, self.assignments)


def default_recipes(common: Common) -> Sequence[str]:
    for method in reversed(stack(common.settings())):
        if method.compared_with:
            return _distinct(common, (method.name, *method.compared_with))
    return USUAL_RECIPES


def _distinct(common: Common, recipes: Sequence[str]) -> list[str]:
    """Without a variant that takes out the generator, where there is none to take out."""
    has_generator = common.settings().generator.exists
    return [name for name in recipes if has_generator or name != WITHOUT_GENERATOR]


def plan(
    common: Common, recipes: Sequence[str], seeds: Sequence[int], varied: Sequence[str]
) -> list[Trial]:
    """Every run's settings are checked before the first begins."""
    for name in (name for recipe in recipes for name in recipe.split("+")):
        require_known("recipe", name, known_recipes())
    if any(each.partition("=")[0].strip() == "seed" for each in (*common.assignments, *varied)):
        raise InputError("Give the seeds with --seed.")
    axes = [_values(each) for each in varied]
    if (count := prod(map(len, axes)) * len(seeds) * len(recipes)) > MOST_RUNS:
        raise InputError(f"That is {count:,} runs, and a comparison may have {MOST_RUNS:,}.")
    trials = []
    for variant, seed, recipe in product(
        product(*axes), dict.fromkeys(seeds), dict.fromkeys(recipes)
    ):
        assignments = [*common.assignments, *variant, f"seed={seed}"]
        settings = _settings(replace(common, assignments=assignments), recipe.split("+"))
        shown = variant if settings.sharing.names else map(_without_path, variant, axes)
        trials.append(Trial(", ".join(shown), ", ".join(variant), recipe, settings))
    return trials


def _settings(common: Common, names: Sequence[str]) -> Settings:
    """Switches alone go on plain averaging, unless the task is for another kind of method."""
    is_bare = not names_a_recipe([*common.presets, *names])
    if is_bare and stack(common.settings())[0].name == PLAIN:
        return common.settings(PLAIN, *names)
    return common.settings(*names)


def _without_path(assignment: str, axis: list[str]) -> str:
    key, _, value = assignment.partition("=")
    is_data = key.strip() in ("data.train", "data.test", "generator.gallery")
    if is_data or value.startswith(("/", "~", "../", "local-dir:")):
        return f"{key} no. {axis.index(assignment) + 1}"
    return assignment


def _values(varied: str) -> list[str]:
    key, _, values = varied.partition("=")
    if not key or not all(values.split(",")):
        raise InputError(f"--vary takes KEY=A,B, as in clients.alpha=0.1,1, but got {varied}.")
    return [f"{key}={value}" for value in dict.fromkeys(map(str.strip, values.split(",")))]
