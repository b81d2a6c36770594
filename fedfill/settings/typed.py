"""Settings as people type them. The setting, and not YAML, says whether `007` is a number."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import TypeAdapter, ValidationError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import ScalarNode

from fedfill.base.errors import InputError
from fedfill.settings.files import Layer, nested, parse_yaml
from fedfill.settings.section import Section
from fedfill.settings.whole import fields, sections

MAX_FILE_BYTES = 1_000_000


class _Scalar(str):
    is_null = False
    is_folded = False  # YAML has joined several lines


class _AsTyped(SafeConstructor):
    def scalar(self, node: ScalarNode) -> _Scalar:
        scalar = _Scalar(node.value)
        scalar.is_null = str(node.tag).endswith(":null")
        scalar.is_folded = not node.style and node.start_mark.line != node.end_mark.line
        return scalar


for _tag in ("str", "int", "float", "bool", "null", "timestamp", "value"):
    _AsTyped.add_constructor(f"tag:yaml.org,2002:{_tag}", _AsTyped.scalar)


def read_layer(path: Path, kind: type[Section] | None = None) -> Layer:
    if not path.is_file():
        raise InputError(f"The settings file {path} does not exist.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is larger than the {MAX_FILE_BYTES:,} bytes allowed for settings."
        )
    layer = parse_yaml(path.read_bytes(), str(path), _AsTyped)
    if _is_null(layer):
        return {}
    if not isinstance(layer, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    meant = _section(layer, kind)
    if isinstance(by_recipe := layer.get("recipes"), dict):
        meant["recipes"] = {
            str(name): _section(each, kind) if isinstance(each, dict) else _single(each)
            for name, each in by_recipe.items()
        }
    return meant


def read_assignment(text: str, kind: type[Section] | None = None) -> Layer:
    key, equals, value = text.partition("=")
    if not equals or not key:
        raise InputError(f"--set takes KEY=VALUE, as in rounds=10, but got {text}.")
    key = key.strip()
    is_text = key in fields(kind) and str in _choices(fields(kind)[key].annotation)
    # Paths and prompts may hold `:`, `#` or `{`, which YAML would give a meaning.
    if is_text and not re.fullmatch(r"""null|"[^"]*"|'[^']*'""", value):
        return nested(key, value)
    return _section(nested(key, parse_yaml(value, f"The value of --set {key}", _AsTyped)), kind)


def _section(typed: Layer, kind: type[Section] | None, prefix: str = "") -> Layer:
    meant = {}
    for name, value in typed.items():
        if (key := f"{prefix}{name}") in fields(kind):
            meant[str(name)] = _setting(key, value, fields(kind)[key].annotation)
        elif key not in sections(kind):
            meant[str(name)] = _single(value)
        elif isinstance(value, dict):
            meant[str(name)] = _section(value, kind, f"{key}.")
        elif not _is_null(value):  # a section whose lines are all commented out changes nothing
            meant[str(name)] = value
    return meant


def _setting(key: str, value: Any, annotation: Any) -> Any:
    choices = [*_choices(annotation)]
    many = next((each for each in choices if get_origin(each) in (tuple, list, dict)), None)
    is_choice = isinstance(value, str) and any(isinstance(each, str) for each in choices)
    # A null in place of a mapping keeps those of earlier layers from being merged in.
    takes_null = type(None) in choices or get_origin(many) is dict
    if not many or is_choice or (_is_null(value) and takes_null):
        return _single(value, annotation)
    of = get_args(many)
    items = _items(key, value, of_text=str in _choices(of[0]))
    if get_origin(many) is not dict:
        return [_single(str(each), of[0]) if isinstance(each, str) else each for each in items]
    pairs = (each.items() if isinstance(each, dict) else [(each, None)] for each in items)
    flat = [pair for each in pairs for pair in each]
    if not all(isinstance(name, str) for name, _ in flat):
        raise InputError(f"{key} must list names.")
    return {str(name): _single(each, of[1]) for name, each in flat}


def _items(key: str, value: Any, of_text: bool) -> list[Any]:
    """`a, b` stands for `[a, b]`, but `2,5` may be one number."""
    is_list = isinstance(value, list)
    items = value if is_list else [] if _is_null(value) else [value]
    for each in items:
        if isinstance(each, _Scalar) and each.is_folded and (not is_list or " -" in each):
            raise InputError(
                f"YAML would read several lines of {key} as one entry. Start each with a dash and"
                " a space, and indent all alike."
            )
    if items and isinstance(value, str) and of_text:
        return [part.strip() for part in re.split("[,\n]", value) if part.strip()]
    return list(items)


def _single(value: Any, annotation: Any = str) -> Any:
    """What fits nothing is left for the validation, which names it."""
    if _is_null(value):
        return None
    if not isinstance(value, str):
        return value
    choices = [*_choices(annotation)]
    for each in choices:
        if isinstance(each, str | int) and str(each).casefold() == value.casefold():
            return each
    for number in (int, float, bool):
        if number in choices or (number is int and float in choices):
            with suppress(ValidationError):
                return _adapter(number).validate_python(str(value))
    return str(value)


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, _Scalar) and value.is_null)


def _choices(annotation: Any) -> Iterator[Any]:
    """The types and the literal values that it allows."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _choices(parts[0])
    elif origin in (Union, UnionType, Literal):
        yield from (choice for part in parts for choice in _choices(part))
    else:
        yield annotation


_adapter = cache(TypeAdapter)
