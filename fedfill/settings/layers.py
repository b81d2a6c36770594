"""Presets, then a file, then `--set`: merged in that order and checked as one."""

import io
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, reduce
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from fedfill.errors import InputError, bullets, require_known, suggest
from fedfill.settings.schema import Settings
from fedfill.settings.section import Section

PRESETS = {path.stem: path for path in sorted(Path(__file__).parent.glob("presets/*/*.yaml"))}
RECIPES = [name for name, path in PRESETS.items() if path.parent.name != "tasks"]
SWITCHES = [name for name in RECIPES if PRESETS[name].parent.name != "recipes"]
DEFAULT_FILE = Path("params.yaml")
MAX_FILE_BYTES = 1_000_000
STEERING = {"recipe", "recipes", "builds_on"}  # keys that choose among layers, and are no settings

Layer = dict[str, Any]
Kind = TypeVar("Kind", bound=Section)


def resolve(
    presets: Sequence[str] = (),
    file: Path | None = None,
    assignments: Sequence[str] = (),
    base: Settings | None = None,
) -> Settings:
    if not presets and file is None and base is None:
        if not DEFAULT_FILE.exists():
            raise InputError("There is no params.yaml here. Try --preset demo, or `fedfill init`.")
        file = DEFAULT_FILE
    own, last = _read(file) if file else {}, [*map(_assignment, assignments)]
    given: Layer = reduce(merge, [*map(_preset, presets), own, *last], {})
    if base is None and "recipe" in given and "method" not in given and not _recipes(presets):
        presets = [*presets, str(given["recipe"])]
    if any("recipes" in layer for layer in last):
        raise InputError("recipes belongs in a file. With --set, name the setting itself.")
    first: Layer = base.model_dump() if base else {"method": "fedavg"} if _recipes(presets) else {}
    layers = [first, *_in_order(_with_foundations(presets), own), *last]
    return _stacked(Settings, [{k: each[k] for k in each if k not in STEERING} for each in layers])


def layered(kind: type[Kind], file: Path | None, assignments: Sequence[str]) -> Kind:
    return _stacked(kind, [_read(file) if file else {}, *map(_assignment, assignments)])


def _recipes(presets: Sequence[str]) -> list[str]:
    return [name for name in presets if name in RECIPES]


def _with_foundations(presets: Sequence[str]) -> list[str]:
    """Each preset after the one that it builds on, unless that has been named already."""
    names: list[str] = []
    for name in presets:
        foundation = _preset(name).get("builds_on")
        names += [foundation, name] if foundation and foundation not in names else [name]
    return names


def _in_order(names: Sequence[str], file: Layer) -> Iterator[Layer]:
    """Switches follow the file, where a learning rate meant for FedAvg would undo FedAdam's."""

    def with_tuning(name: str) -> list[Layer]:
        return [_preset(name), *(_tuned_for(name, _preset(each)) for each in names)]

    early = [name for name in names if name not in SWITCHES]
    for name in early:
        yield from with_tuning(name)
    yield from (file, *(_tuned_for(name, file) for name in early))
    for name in filter(SWITCHES.__contains__, names):
        yield from (*with_tuning(name), _tuned_for(name, file))


def _tuned_for(recipe: str, layer: Layer) -> Layer:
    """What a task or a file sets for one recipe alone."""
    by_recipe = layer.get("recipes") or {}
    if not isinstance(by_recipe, dict) or not all(
        isinstance(v, dict | None) for v in by_recipe.values()
    ):
        raise InputError("recipes must hold recipes' names, each with settings nested under it.")
    for name in by_recipe:
        require_known("recipe", str(name), RECIPES)
    return by_recipe.get(recipe) or {}


def _stacked(kind: type[Kind], layers: Sequence[Layer]) -> Kind:
    # A section whose lines are all commented out changes nothing.
    sections = _sections(kind)
    layers = [
        {key: value for key, value in layer.items() if value is not None or key not in sections}
        for layer in layers
    ]
    return _checked(kind, reduce(merge, layers, {}))


def validate(values: Layer) -> Settings:
    return _checked(Settings, values)


def _checked(kind: type[Kind], values: Layer) -> Kind:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = [_explain(problem, kind) for problem in error.errors()]
        raise InputError(f"The settings are not valid:{bullets(problems)}") from None


def merge(base: Layer, layer: Layer) -> Layer:
    merged = dict(base)
    for key, value in layer.items():
        both_nest = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both_nest else value
    return merged


def parse_yaml(text: bytes | str, origin: str) -> Any:
    try:
        # YAML 1.2, as in DVC: `1e-3` is a number and `no` is a word.
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise InputError(f"{origin} is not valid YAML: {error}") from None
    except RecursionError:
        raise InputError(f"{origin} is nested too deeply.") from None


def dump_yaml(values: Layer) -> str:
    writer, text = YAML(), io.StringIO()
    writer.dump(values, text)
    return text.getvalue()


def flatten(values: Mapping[str, Any], prefix: str = "") -> Layer:
    """Turn nested settings into {"clients.count": 20, ...}."""
    flat: Layer = {}
    for key, value in values.items():
        nested = isinstance(value, dict)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def fields(section: type[BaseModel] = Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every setting's dotted name and its definition."""
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from fields(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def _sections(kind: type[Section]) -> set[str]:
    return {name.split(".")[0] for name, _ in fields(kind) if "." in name}


@cache
def _preset(name: str) -> Layer:
    if name not in PRESETS:
        known = ", ".join(PRESETS)
        raise InputError(f"There is no preset {name}. {suggest(name, PRESETS)} Presets: {known}.")
    return _read(PRESETS[name])


def tuning_by_recipe(task: str) -> Layer:
    return _preset(task)["recipes"]


def _read(path: Path) -> Layer:
    if not path.is_file():
        raise InputError(f"The settings file {path} does not exist.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is larger than the {MAX_FILE_BYTES:,} bytes allowed for settings."
        )
    layer = parse_yaml(path.read_bytes(), str(path)) or {}
    if not isinstance(layer, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return layer


def _assignment(text: str) -> Layer:
    key, equals, value = text.partition("=")
    if not equals or not key:
        raise InputError(f"--set takes KEY=VALUE, as in rounds=10, but got {text}.")
    key = key.strip()
    # Paths and templates may hold `:`, `#` or `{`, which YAML would give a meaning.
    is_text = key in TEXT_SETTINGS and value != "null"
    return nested(key, value if is_text else parse_yaml(value, f"The value of --set {key}"))


def nested(key: str, value: Any) -> Layer:
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


TEXT_SETTINGS = {"data.train", "data.test", "generator.gallery", "prompts.template"}


def _explain(problem: ErrorDetails, kind: type[Section]) -> str:
    """Values are left out on purpose: a key pasted into the wrong place must not be echoed."""
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        names = [name for name, _ in fields(kind)]
        if key in names:
            return f"{key}: in a file, nest the name under its section instead of using a dot."
        is_section = isinstance(problem["input"], dict) and "." not in key
        valid = _sections(kind) if is_section else names
        same_leaf = [name for name in valid if name.endswith(f".{problem['loc'][-1]}")]
        # A bare name most likely means the first of its kind, as the common sections come first.
        likely = same_leaf if "." in key else same_leaf[:1]
        return f"{key} is not a setting. {suggest(key, likely or valid)}"
    if problem["type"] == "model_type":
        return f"{key} is a section, with settings of its own."
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key}: {message}." if key else f"{message}."
