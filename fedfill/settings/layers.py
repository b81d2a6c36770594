"""Presets, then a file, then `--set`: merged in that order and checked as one."""

import logging
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fedfill.base.errors import InputError, bullets, suggest
from fedfill.settings.files import Layer, flatten, merge
from fedfill.settings.presets import (
    RECIPE,
    STEERING,
    Preset,
    in_order,
    layers_of,
    names_a_recipe,
    task_of,
)
from fedfill.settings.registry import PLAIN
from fedfill.settings.schema import Settings
from fedfill.settings.section import Role, Section
from fedfill.settings.typed import read_assignment, read_layer
from fedfill.settings.whole import base_of, fields, keys_with, schema, sections, spelt

DEFAULT_FILE = Path("params.yaml")

Kind = TypeVar("Kind", bound=Section)

logger = logging.getLogger(__name__)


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
    own, last = read_layer(file) if file else {}, [*map(read_assignment, assignments)]
    if any("recipes" in layer for layer in last):
        raise InputError("recipes belongs in a file. With --set, name the setting itself.")
    if any("builds_on" in layer for layer in last):
        raise InputError("builds_on belongs in a file. Here, name the task with --preset.")
    presets = [*task_of(own), *presets]
    given: Layer = reduce(merge, [*(each.layer for each in in_order(presets)), own, *last], {})
    if base is None and "recipe" in given and "method" not in given and not names_a_recipe(presets):
        presets = [*presets, str(given["recipe"])]
    first = base.model_dump() if base else {"method": PLAIN} if names_a_recipe(presets) else {}
    ordered = in_order(presets)
    layers = [first, *layers_of(ordered, own), *last]
    settings = _stacked(schema(), [{k: e[k] for k in e if k not in STEERING} for e in layers])
    _require_honoured(ordered, flatten(own), settings)
    _mind_idle_endpoint(settings, is_stored={"format", "method"} <= own.keys())
    return settings


def layered(kind: type[Kind], file: Path | None, assignments: Sequence[str]) -> Kind:
    last = (read_assignment(each, kind) for each in assignments)
    return _stacked(kind, [read_layer(file, kind) if file else {}, *last])


def validate(values: Layer) -> Settings:
    return _checked(schema(), values)


def warn_of_unread(settings: Settings, assignments: Sequence[str]) -> None:
    """Only of those on the command line, as a file may serve several recipes."""
    named = [key for each in assignments for key in flatten(read_assignment(each))]
    known = (key for key in named if key in fields())
    if unread := [key for key in known if not settings.reads(key)]:
        logger.warning("This run of %s does not read %s.", settings.method, ", ".join(unread))


def identity_of(presets: Sequence[Preset]) -> Layer:
    """What these presets say of the methods that run. No file may say otherwise."""
    values = {k: v for each in presets if each.kind == RECIPE for k, v in each.values.items()}
    return {key: value for key, value in values.items() if key in keys_with(Role.IDENTITY)}


def _require_honoured(presets: Sequence[Preset], file: Layer, settings: Settings) -> None:
    file = file | ({"method": base_of(spelt(str(file["method"])))} if "method" in file else {})
    for key, value in identity_of(presets).items():
        if file.get(key, value) != value:
            raise InputError(
                f"The settings file has {key}: {file[key]}, which would undo the recipe. Take that"
                f" out of the file, or leave the preset out and use --set {key}={value}."
            )
    for each in presets:
        # To switch off what the method lacks is to ask nothing of it.
        asked = (k for k, value in each.meaning.items() if value)
        if unread := next((key for key in asked if not settings.reads(key)), None):
            raise InputError(
                f"The preset {each.name} does not go with {settings.method}, which does not read"
                f" {unread}."
            )


def _mind_idle_endpoint(settings: Settings, is_stored: bool) -> None:
    """No validator, as a run that was stored with such settings must still open and resume."""
    writer = settings.prompts.writer
    if writer == "openai" or not settings.prompts.base_url or not settings.reads("prompts.writer"):
        return
    problem = f"prompts.base_url names an endpoint, but prompts.writer: {writer} would not use it."
    if not is_stored:
        raise InputError(
            f"{problem} Set prompts.writer to openai and prompts.model to the endpoint's model,"
            " or take the address out."
        )
    logger.warning(problem)


def _stacked(kind: type[Kind], layers: Sequence[Layer]) -> Kind:
    return _checked(kind, reduce(merge, layers, {}))


def _checked(kind: type[Kind], values: Layer) -> Kind:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = [_explain(problem, kind) for problem in error.errors()]
        raise InputError(f"The settings are not valid:{bullets(problems)}") from None


def _explain(problem: ErrorDetails, kind: type[Section]) -> str:
    """Values are left out on purpose: a key pasted into the wrong place must not be echoed."""
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        names = list(fields(kind))
        if key in names:
            return f"{key}: in a file, nest the name under its section instead of using a dot."
        is_section = isinstance(problem["input"], dict) and "." not in key
        valid = sections(kind) if is_section else names
        same_leaf = [name for name in valid if name.endswith(f".{problem['loc'][-1]}")]
        # A bare name most likely means the first of its kind, as the common sections come first.
        likely = same_leaf if "." in key else same_leaf[:1]
        return f"{key} is not a setting. {suggest(key, likely or valid)}"
    if problem["type"] == "model_type":
        return f"{key} is a section, with settings of its own."
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key}: {message}." if key else f"{message}."
