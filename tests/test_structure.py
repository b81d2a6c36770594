"""A method is one folder. import-linter holds the layers; this holds the names."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from fedfill.engine.validation import VALIDATE

ROOT = Path(__file__).parents[1]
NAMES = re.compile(
    r"flick|hpfl|fedmgp|textgrad|gpt.?fl|warm.start|rehears|fedavg|promptfl|[`\"']best[`\"']", re.I
)
ALLOWED = (
    "fedfill/methods/",
    "fedfill/settings/presets/",
    "fedfill/settings/registry.py",
    "fedfill/runs/format_1.py",
    "fedfill/pocket_models/",
)


def test_only_the_registry_names_a_method_outside_its_folder():
    files = {
        path.relative_to(ROOT).as_posix(): path
        for package in ("fedfill", "fedfill_cli", "flows", "tasks")
        for path in (ROOT / package).rglob("*")
        if path.suffix in (".py", ".html", ".jinja", ".css", ".yaml")
    }
    naming = {name for name, path in files.items() if NAMES.search(path.read_text())}
    assert "fedfill/settings/registry.py" in naming
    assert sorted(name for name in naming if not name.startswith(ALLOWED)) == []


@pytest.mark.parametrize("name", ["join", "sum features", ""])
def test_an_operation_that_no_site_could_be_asked_for_is_refused(name):
    with pytest.raises(ValueError, match="No site could be asked"):
        replace(VALIDATE, name=name)
