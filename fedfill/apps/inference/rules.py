"""How data is read where there is no settings file: as `--set` says, or as a model's run did."""

import logging
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fedfill.base.errors import InputError
from fedfill.settings.data import DataSettings, Reading
from fedfill.settings.layers import layered
from fedfill.settings.section import Section

KEYS = (*Reading.model_fields, "upper_folders", "classes")

logger = logging.getLogger(__name__)


class _Given(Section):
    data: DataSettings = DataSettings()


def reading_from(assignments: Sequence[str]) -> dict[str, Any]:
    """The values that they give to the `data` section."""
    data = layered(_Given, None, assignments).data
    if others := sorted(data.model_fields_set.difference(KEYS)):
        raise InputError(f"Here --set takes data.{', data.'.join(KEYS)}, and not data.{others[0]}.")
    return data.model_dump(exclude_unset=True)


@contextmanager
def as_its_run_reads(model: str, assignments: Sequence[str]) -> Iterator[DataSettings]:
    """The rules that are given, or else those of the run that `model` is or lies in."""
    if "classes" in (given := reading_from(assignments)):
        raise InputError("The model has its classes, so data.classes cannot be set here.")
    try:
        yield DataSettings(**(given or _stored_with(model)))
    except InputError as error:
        error.detail = error.detail or hint_for(str(error))
        raise


def _stored_with(model: str) -> dict[str, Any]:
    from fedfill.runs.run_folder import SETTINGS_FILE, RunFolder

    places = map(RunFolder.at, (model, posixpath.dirname(model.rstrip("/")) or "."))
    run = next((place for place in places if place.exists(SETTINGS_FILE)), None)
    try:
        stored = run.stored_settings().get("data", {}) if run else {}
    except InputError:  # the model itself may be sound
        logger.warning("The run's %s is damaged, and does not say how to read.", SETTINGS_FILE)
        return {}
    return {key: stored[key] for key in KEYS if key in stored}


def hint_for(complaint: str) -> str:
    named = re.search(rf"data\.({'|'.join(KEYS)})", complaint)
    return f"Give it here as --set '{named[0]}=…'." if named else ""
