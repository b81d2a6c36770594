"""Settings as YAML text, and as nested values."""

import io
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from fedfill.base.errors import InputError

Layer = dict[str, Any]


def merge(base: Layer, layer: Layer) -> Layer:
    merged = dict(base)
    for key, value in layer.items():
        both_nest = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both_nest else value
    return merged


def parse_yaml(
    text: bytes | str, origin: str, constructor: type[SafeConstructor] = SafeConstructor
) -> Any:
    # YAML 1.2, as in DVC: `1e-3` is a number and `no` is a word.
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = constructor
    try:
        return reader.load(text)
    except YAMLError as error:
        is_pasted = "\xa0".encode() in (text.encode() if isinstance(text, str) else text)
        hint = "\nIt has no-break spaces, which YAML takes for letters." if is_pasted else ""
        raise InputError(f"{origin} is not valid YAML: {error}{hint}") from None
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


def nested(key: str, value: Any) -> Layer:
    for part in reversed(key.split(".")):
        value = {part: value}
    return value
