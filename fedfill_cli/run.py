"""`fedfill run`, `fedfill fork` and `fedfill report`."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fedfill.base.allocator import separate_heaps
from fedfill.base.errors import InputError
from fedfill.settings import Settings, resolve
from fedfill.settings.inheritance import forked
from fedfill.settings.layers import warn_of_unread
from fedfill.settings.model import SMALL_CNN
from fedfill_cli.options import Assignments, Out, Params, Presets
from fedfill_cli.terminal import say, show_table
from flows.connection import await_server, prefect_server

if TYPE_CHECKING:
    from fedfill.engine.fork import Fork
    from fedfill.report.results import Result

logger = logging.getLogger("fedfill")


def run(
    out: Out,
    params: Params = None,
    presets: Presets = None,
    assignments: Assignments = None,
    set_aside: Annotated[
        bool,
        Option(
            "--set-aside",
            help="If DIR holds a run of other settings, data or code, move it to ../earlier/.",
        ),
    ] = False,
) -> None:
    """Train, or resume after the last whole round."""
    try:
        settings = resolve(presets or (), params, assignments or ())
    except InputError:
        if params and params.name == "settings.yaml":
            _name_damage(params.parent)
        raise
    warn_of_unread(settings, assignments or ())
    _train(settings, out, set_aside)


def fork(
    run: Annotated[str, Argument(help="The run to start from. It is not changed.")],
    number: Annotated[int, Option("--round", metavar="N", help="Go on from after this round.")],
    out: Annotated[str, Option(metavar="DIR", help="The new run's folder.")],
    params: Params = None,
    presets: Presets = None,
    assignments: Assignments = None,
) -> None:
    """Go on from any round of a run, with its settings and your changes to them."""
    from fedfill.engine.fork import Fork
    from fedfill.runs.run_folder import RunFolder

    parent = RunFolder.existing(run)
    settings = forked(parent.settings(), partial(resolve, presets or (), params, assignments or ()))
    warn_of_unread(settings, assignments or ())
    _train(settings, out, set_aside=False, fork=Fork(parent, number))


def report(
    run: Annotated[str, Argument(help="A finished run.")],
    baselines: Annotated[
        list[str] | None, Option("--baseline", metavar="RUN", help="A run to show it beside.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("results"),
) -> None:
    """Write a run's report beside its baselines, with metrics and plot data for DVC."""
    from fedfill.report.baselines import write_comparison

    _show_results(write_comparison(run, baselines or (), out), str(out))


def _name_damage(place: Path) -> None:
    """A run's own settings were valid when it stored them, so they may need a repair."""
    from fedfill.runs.run_folder import RUN_FILE, RunFolder

    if (place / RUN_FILE).exists():
        RunFolder.at(place).stored_settings()


def _train(settings: Settings, out: str, set_aside: bool, fork: "Fork | None" = None) -> None:
    logger.info("Loading data and models for %s.", out)
    is_tiny = settings.reads("model.name") and (settings.model.name, settings.model.code) == (
        SMALL_CNN,
        None,
    )
    if is_tiny and not settings.generates:
        separate_heaps()
    with prefect_server():
        from fedfill.engine.admission import open_run
        from fedfill.report.results import Result
        from flows.run import execute

        with open_run(settings, out, set_aside, fork) as opened:
            await_server()
            execute(opened)
            _show_results([Result.read(opened.folder)], out)


def _show_results(results: Sequence["Result"], out: str) -> None:
    from fedfill.engine.presentation import percent
    from fedfill.report.review import Review

    shares = ("accuracy", "mean_domain_accuracy", "balanced_accuracy", "auroc")
    show_table(
        ("run", "accuracy", "domain mean", "balanced", "AUROC", "images drawn", "seconds"),
        (
            (
                result.name,
                *(percent(result.summary.get(key)) for key in shares),
                result.summary["images_generated"],
                round(result.summary["seconds"]),
            )
            for result in results
        ),
    )
    for note in Review(results[-1]).weak_spots() + results[-1].findings() + results[-1].notes():
        say(note)
    say(f"Report: {out.rstrip('/')}/report.html")
