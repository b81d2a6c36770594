"""Presets, and the order in which they apply. Two that would undo each other are refused.

Besides settings, a preset may have `builds_on`, which names one that comes before it; `means`,
which lists the settings that make it what it is (without that, all do); `recipe`, for a task that
is run alone; and `recipes`, for what a task sets for one recipe. A file may build on a task.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fedfill.base.errors import InputError, require_known, suggest
from fedfill.settings.files import Layer, flatten
from fedfill.settings.registry import lineage, packages, spelt_as_known
from fedfill.settings.typed import read_layer

STEERING = {"recipe", "recipes", "builds_on", "means"}  # these choose among layers
# The folders of presets. A switch changes one thing in whichever recipe runs.
TASK, RECIPE, SWITCH = "tasks", "recipes", "switches"


@dataclass(frozen=True)
class Preset:
    name: str
    kind: str
    layer: Layer

    @property
    def values(self) -> Layer:
        return flatten({key: self.layer[key] for key in self.layer if key not in STEERING})

    @property
    def meaning(self) -> Layer:
        keys = () if self.kind == TASK else self.layer.get("means", self.values)
        return {key: self.values[key] for key in keys}

    def foundations(self) -> list["Preset"]:
        first = self.layer.get("builds_on")
        return [*preset(first).foundations(), preset(first)] if first else []


@cache
def preset_files() -> dict[str, Path]:
    folders = [Path(__file__).parent, *(Path(package.__path__[0]) for package in packages())]
    return {f.stem: f for folder in folders for f in sorted(folder.glob("presets/*/*.yaml"))}


def recipes() -> list[str]:
    """With the switches."""
    return [name for name, file in preset_files().items() if file.parent.name != TASK]


@cache
def preset(name: str) -> Preset:
    files = preset_files()
    if (name := spelt_as_known(name, files)) not in files:
        known = ", ".join(files)
        raise InputError(f"There is no preset {name}. {suggest(name, files)} Presets: {known}.")
    return Preset(name, files[name].parent.name, read_layer(files[name]))


def in_order(names: Sequence[str]) -> list[Preset]:
    """Tasks, recipes, then switches. What one builds on comes first of its kind."""
    named = list(map(preset, names))
    implied = [each for one in named for each in one.foundations()]
    distinct = {each.name: each for each in (*implied, *named)}.values()
    ordered = sorted(distinct, key=lambda each: (TASK, RECIPE, SWITCH).index(each.kind))
    tasks = [each for each in ordered if each.kind == TASK]
    if tasks and (other := [t for t in tasks[:-1] if t not in tasks[-1].foundations()]):
        raise InputError(f"{other[0].name} and {tasks[-1].name} are both tasks. Choose one.")
    for place, earlier in enumerate(ordered):
        for later in ordered[place + 1 :]:
            _require_kept(earlier, later)
    return ordered


def task_of(file: Layer) -> list[str]:
    """The one that a settings file builds on, if any."""
    if (name := file.get("builds_on")) is None:
        return []
    if preset(str(name)).kind != TASK:
        raise InputError(f"A file builds on a task, and {name} is none. Name it with --preset.")
    return [name]


def names_a_recipe(names: Sequence[str]) -> bool:
    return any(each.kind == RECIPE for each in in_order(names))


def layers_of(presets: Sequence[Preset], file: Layer) -> Iterator[Layer]:
    """Switches follow the file, where a learning rate meant for plain SGD would undo Adam's."""

    def with_tuning(one: Preset) -> list[Layer]:
        return [one.layer, *(_tuned_for(one, each.layer) for each in presets)]

    early = [each for each in presets if each.kind != SWITCH]
    for each in early:
        yield from with_tuning(each)
    yield from (file, *(_tuned_for(each, file) for each in early))
    for each in presets[len(early) :]:
        yield from (*with_tuning(each), _tuned_for(each, file))


def _require_kept(earlier: Preset, later: Preset) -> None:
    undone = [k for k, value in earlier.meaning.items() if later.values.get(k, value) != value]
    own, other = (each.values.get("method") for each in (earlier, later))
    if own and other and own not in [each.name for each in lineage(other)]:
        undone.append("method")
    if undone and earlier not in later.foundations():
        raise InputError(
            f"The preset {later.name} would undo {earlier.name}, as it sets {undone[0]} to"
            f" {later.values[undone[0]]}. Leave one out, or name what the other builds on first."
        )


def _tuned_for(recipe: Preset, layer: Layer) -> Layer:
    """What a task or a file sets for one recipe alone."""
    by_recipe = layer.get("recipes") or {}
    if not isinstance(by_recipe, dict) or not all(
        isinstance(v, dict | None) for v in by_recipe.values()
    ):
        raise InputError("recipes must hold recipes' names, each with settings nested under it.")
    for name in by_recipe:
        require_known("recipe", str(name), recipes())
    return by_recipe.get(recipe.name) or {}
