"""From settings to a result, for the commands and for Python alike.

Prefect's server starts while PyTorch is imported, so neither is imported before it is needed.
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedfill.apps.comparison.plan import Common, default_recipes, plan
from fedfill.base.errors import InputError
from fedfill.base.imports import imported
from fedfill.settings import Settings, resolve
from fedfill.settings.layers import DEFAULT_FILE, warn_of_unread
from flows.connection import await_server, prefect_server

if TYPE_CHECKING:
    from fedfill.apps.comparison.standings import Comparison
    from fedfill.engine.fork import Fork
    from fedfill.report.results import Result

SEEDS = (0, 1, 2)
HEAVY = ("fedfill.engine.admission", "flows.loop")

logger = logging.getLogger("fedfill")


def settings_of(presets: Sequence[str], file: Path | None, assignments: Sequence[str]) -> Settings:
    try:
        settings = resolve(presets, file, assignments)
    except InputError:
        if file and file.name == "settings.yaml":
            _name_damage(file.parent)
        raise
    warn_of_unread(settings, assignments)
    return settings


def launch_run(settings: Settings, out: str, set_aside: bool, fork: "Fork | None") -> "Result":
    logger.info("Loading data and models for %s.", out)
    shows = bool(settings.subflows or settings.tasks is True or settings.dask.address)
    with prefect_server(temporary=shows) as has_server, imported(*HEAVY):
        from fedfill.engine.admission import open_run
        from fedfill.report.results import Result
        from flows.loop import Loop, publish

        with open_run(settings, out, set_aside, fork) as opened:
            if has_server:
                from flows.run import execute

                await_server()
                execute(opened)
            else:
                Loop(opened).train()
                publish(opened)
            return Result.read(opened.folder)


def launch_comparison(
    common: Common,
    out: str,
    recipes: Sequence[str],
    seeds: Sequence[int],
    varied: Sequence[str],
    target: float | None,
    zero_shot: bool,
) -> "Comparison":
    if not common.file and not common.presets:
        common = Common((), DEFAULT_FILE, common.assignments)
    trials = plan(common, recipes or default_recipes(common), seeds or SEEDS, varied)
    with prefect_server():
        from flows.compare import compare

        await_server()
        return compare(trials, out, target, zero_shot)


def _name_damage(place: Path) -> None:
    """A run's own settings were valid when it stored them, so they may need a repair."""
    from fedfill.runs.run_folder import RUN_FILE, RunFolder

    if (place / RUN_FILE).exists():
        RunFolder.at(place).stored_settings()
