"""Typed settings, and the presets that fill them."""

from fedfill.settings.files import dump_yaml, parse_yaml
from fedfill.settings.layers import resolve, validate
from fedfill.settings.schema import Settings

__all__ = ["Settings", "dump_yaml", "parse_yaml", "resolve", "validate"]
