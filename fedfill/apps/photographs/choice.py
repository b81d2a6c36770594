"""Which photographs to audit, and by which backbone: a project's, a run's, or any."""

from collections.abc import Sequence
from pathlib import Path

from fedfill.base.errors import InputError, bullets
from fedfill.runs.run_folder import RUN_FILE, RunFolder
from fedfill.settings import Settings, resolve
from fedfill.settings.files import flatten
from fedfill.settings.layers import DEFAULT_FILE
from fedfill.settings.typed import read_assignment
from fedfill.settings.whole import covers, value_of

USUAL_PRESETS = ("images", "frozen")
ALWAYS_READ = ("data", "device", "model.pixel_range", "model.trains")


def settings_for(data: str | None, assignments: Sequence[str]) -> Settings:
    given = [key for each in assignments for key in flatten(read_assignment(each))]
    if not data:
        if not DEFAULT_FILE.exists():
            raise InputError("Say where the photographs are, as there is no params.yaml here.")
        settings = resolve(assignments=assignments)
    elif (data.startswith("s3://") or Path(data).is_dir()) and RunFolder.at(data).exists(RUN_FILE):
        settings = resolve(assignments=assignments, base=RunFolder.existing(data).settings())
        _require_trust(settings, given)
    elif "data.train" in given:
        raise InputError("Give the photographs as DATA or as data.train, and not as both.")
    else:
        settings = resolve(USUAL_PRESETS, assignments=[f"data.train={data}", *assignments])
    read = (*ALWAYS_READ, *["model", "speed.precision"] * (settings.model.trains != "all"))
    if idle := [key for key in given if not covers(read, key)]:
        raise InputError(f"The audit does not read {idle[0]}, but only {', '.join(read)}.")
    return settings


def _require_trust(stored: Settings, given: Sequence[str]) -> None:
    """The run may be anyone's."""
    keys = [key for key in ("data.train", "data.test") if "://" in (value_of(stored, key) or "")]
    if hints := [f"--set {key}={value_of(stored, key)}" for key in keys if key not in given]:
        raise InputError(
            f"No address is taken from a stored run. If you trust it, add:{bullets(hints)}"
        )
