"""Where the recipe keeps its files, and its parameters."""

from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build"
PARAMS: dict[str, Any] = yaml.safe_load((ROOT / "params.yaml").read_bytes())
