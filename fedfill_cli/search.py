"""`fedfill search`."""

import shlex
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Annotated

from typer import Option

from fedfill.apps.comparison.plan import Common
from fedfill.apps.search.record import Metric, Search
from fedfill.base.errors import missing_extra
from fedfill.settings.layers import DEFAULT_FILE, warn_of_unread
from fedfill.settings.whole import value_of
from fedfill_cli.options import AsJson, Assignments, Params, Presets
from fedfill_cli.terminal import say, show_table
from flows.connection import await_server, prefect_server


def search(
    out: Annotated[str, Option(metavar="DIR", help="For the trials, here or on S3.")],
    varied: Annotated[
        list[str],
        Option("--vary", metavar="KEY=A,B|KEY=LOW..HIGH", help="A setting, and what to try."),
    ],
    params: Params = None,
    presets: Presets = None,
    assignments: Assignments = None,
    trials: Annotated[int, Option(metavar="N", help="The most runs to make.")] = 20,
    metric: Annotated[
        Metric | None,
        Option(help="The default is accuracy, or with several labels balanced_accuracy."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find better settings by the clients' validation data, or resume that."""
    if not find_spec("optuna"):
        raise missing_extra("A search", "search")
    from fedfill.apps.search.trials import plan, run_search

    common = Common(presets or (), params or (None if presets else DEFAULT_FILE), assignments or ())
    warn_of_unread(settings := common.settings(), assignments or ())
    planned = plan(common, varied, metric, trials)
    with prefect_server():
        from flows.run import execute

        await_server()
        found = run_search(planned, out, execute)
    if as_json:
        print(found.model_dump_json(indent=1))
    else:
        _show(found, {key: value_of(settings, key) for key in planned.space.axes})


def _show(found: Search, given: Mapping[str, object]) -> None:
    show_table(
        ("trial", *given, f"validation {found.metric}", ""),
        (
            (
                number,
                *(trial.values.get(key, f"{value} (yours)") for key, value in given.items()),
                "no model" if trial.score is None else f"{trial.score:.1%}",
                "highest" if trial is found.best and trial.score is not None else "",
            )
            for number, trial in enumerate(found.trials, start=1)
        ),
    )
    say(found.verdict())
    if values := found.best.values:
        options = (f"--set {shlex.quote(f'{key}={value}')}" for key, value in values.items())
        say(f"Put its values in params.yaml, or give a run: {' '.join(options)}")
