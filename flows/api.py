"""`fedfill.run` and `fedfill.compare`. docs/python.md describes them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fedfill
from fedfill.apps.comparison.plan import Common
from fedfill.base.errors import InputError
from fedfill.base.narration import narrate
from fedfill.settings.assignments import Given, as_assignments, as_typed, listed
from flows.launch import launch_comparison, launch_run, settings_of

if TYPE_CHECKING:
    from fedfill.apps.comparison.standings import Comparison


@dataclass(frozen=True)
class FinishedRun:
    folder: str  # here or on S3; its report is report.html
    summary: dict[str, Any] = field(repr=False)  # summary.json
    notes: list[str]  # what the command prints below its table

    @cached_property
    def model(self) -> "fedfill.Model":
        return fedfill.Model(self.folder)

    @property
    def pool(self) -> "fedfill.Pool":
        return fedfill.Pool(self.folder)


def run(
    out: str | Path,
    *,
    presets: Sequence[str] = (),
    params: str | Path | None = None,
    settings: Given | None = None,
    set_aside: bool = False,
) -> FinishedRun:
    """Train, or resume after the last whole round, as `fedfill run` does."""
    narrate()
    chosen = settings_of(listed(presets), _file(params), as_assignments(settings))
    result = launch_run(chosen, str(out), set_aside, fork=None)
    said = result.changes() + result.findings() + result.notes()
    return FinishedRun(result.folder.url, result.summary, said)


def compare(
    out: str | Path,
    *,
    presets: Sequence[str] = (),
    params: str | Path | None = None,
    settings: Given | None = None,
    recipes: Sequence[str] = (),
    seeds: Iterable[int] = (),
    vary: Mapping[str, Iterable[object]] | None = None,
    target: float | None = None,
    zero_shot: bool = False,
) -> "Comparison":
    """Run or resume recipes over seeds and settings, as `fedfill compare` does."""
    if target is not None and not 0 <= target <= 1:
        raise InputError(f"target is an accuracy from 0 to 1, and not {target}.")
    narrate()
    common = Common(listed(presets), _file(params), as_assignments(settings))
    varied = [_varied(key, values) for key, values in (vary or {}).items()]
    return launch_comparison(
        common, str(out), listed(recipes), list(seeds), varied, target, zero_shot
    )


def _file(params: str | Path | None) -> Path | None:
    return None if params is None else Path(params).expanduser()


def _varied(key: str, values: Iterable[object]) -> str:
    typed = [] if isinstance(values, str) else [as_typed(each) for each in values]
    if not typed or any("," in each for each in typed):
        raise InputError(f"vary needs a list of values for {key}, and none may hold a comma.")
    return f"{key}={','.join(typed)}"
