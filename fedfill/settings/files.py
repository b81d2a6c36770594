"""Settings as YAML text, and as nested values."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from fedfill.base.errors import InputError

MAX_FILE_BYTES = 1_000_000

Layer = dict[str, Any]


def read_layer(path: Path) -> Layer:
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


def nested(key: str, value: Any) -> Layer:
    for part in reversed(key.split(".")):
        value = {part: value}
    return value
