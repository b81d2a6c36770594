"""`fedfill run`, `fedfill fork` and `fedfill report`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fedfill.base.allocator import separate_heaps
from fedfill.settings import Settings, resolve
from fedfill.settings.inheritance import forked
from fedfill.settings.layers import warn_of_unread
from fedfill.settings.model import SMALL_CNN
from fedfill_cli.options import Assignments, Out, Params, Presets
from fedfill_cli.terminal import say, show_table
from flows.launch import launch_run, settings_of

if TYPE_CHECKING:
    from fedfill.engine.fork import Fork
    from fedfill.report.results import Result


def run(
    out: Out,
    params: Params = None,
    presets: Presets = None,
    assignments: Assignments = None,
    set_aside: Annotated[
        bool,
        Option(
            "--set-aside",
            help="Move a run in DIR to ../earlier/ if it cannot go on with these settings.",
        ),
    ] = False,
) -> None:
    """Train, or resume after the last whole round."""
    train_and_show(settings_of(presets or (), params, assignments or ()), out, set_aside)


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
    train_and_show(settings, out, set_aside=False, fork=Fork(parent, number))


def report(
    run: Annotated[str, Argument(help="A finished run.")],
    baselines: Annotated[
        list[str] | None, Option("--baseline", metavar="RUN", help="A run to show it beside.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("results"),
) -> None:
    """Write a run's report beside its baselines, with metrics and plot data for DVC."""
    from fedfill.report.baselines import write_comparison

    show_results(write_comparison(run, baselines or (), out), str(out))


def train_and_show(
    settings: Settings, out: str, set_aside: bool, fork: "Fork | None" = None
) -> None:
    is_tiny = settings.reads("model.name") and (settings.model.name, settings.model.code) == (
        SMALL_CNN,
        None,
    )
    if is_tiny and not settings.generates:
        separate_heaps()
    show_results([launch_run(settings, out, set_aside, fork)], out)


def show_results(results: Sequence["Result"], out: str) -> None:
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
    last = results[-1]
    for note in last.changes() + Review(last).weak_spots() + last.findings() + last.notes():
        say(note)
    say(f"Report: {out.rstrip('/')}/report.html")
