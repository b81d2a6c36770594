"""`fedfill serve`, and the commands that look after its promotions."""

from typing import Annotated

from typer import Option

from fedfill.settings import resolve
from fedfill.settings.layers import DEFAULT_FILE
from fedfill.settings.sharing import HistorySettings
from fedfill_cli.frames import print_json
from fedfill_cli.options import AsJson, Assignments, Out, Params, Presets, Reason, RunDir
from fedfill_cli.terminal import say, show_table
from flows.connection import await_server, prefect_server

NIGHTLY = "0 2 * * *"


def serve(
    out: Out = "runs/served",
    params: Params = None,
    presets: Presets = None,
    assignments: Assignments = None,
    cron: Annotated[str, Option(help='When to run, or "off" for the UI alone.')] = NIGHTLY,
    timezone: Annotated[str, Option(help="That of the schedule.")] = "UTC",
    name: Annotated[
        str | None, Option(help="For the deployments. The default is the folder's name.")
    ] = None,
) -> None:
    """Register the deployments with Prefect, and run them as scheduled, until Ctrl-C."""
    settings = resolve(presets or (), params, assignments or ())
    with prefect_server(needed=True):
        await_server()

        from fedfill.runs.run_folder import RunFolder
        from flows import serving
        from flows.scheduled import Served

        served = Served(settings, RunFolder.at(out))
        serving.serve(served, name, None if cron == "off" else cron, timezone)


def promotions(run: RunDir, as_json: AsJson = False) -> None:
    """List a folder's scheduled runs, and what became of each one's model."""
    from fedfill.runs.run_folder import RunFolder
    from fedfill.runs.stints import read_stints, standing_stint, what_stands

    stints = read_stints(RunFolder.existing(run))
    standing = standing_stint(stints)
    header = ("stint", "began", "rounds", "outcome", "reason")
    rows = [
        (each.number, f"{each.plan.made:%Y-%m-%d %H:%M}", each.rounds, each.outcome, each.reason)
        for each in stints
    ]
    if as_json:
        listed = [dict(zip(header, row, strict=True)) for row in rows]
        print_json({"standing": standing and standing.number, "stints": listed})
        return
    show_table(header, rows, left=len(header))
    say(what_stands(stints))


def rollback(
    run: RunDir,
    stint: Annotated[
        int | None, Option(min=1, help="Whose model is meant. No other is then touched.")
    ] = None,
    undo: Annotated[bool, Option("--undo", help="Put a removed model back.")] = False,
    reason: Reason = "",
    params: Params = None,
    presets: Presets = None,
    assignments: Assignments = None,
) -> None:
    """Put the previously promoted model back in place. The next run goes on from it.

    The history is pushed if your own settings, not the run's, name a remote.
    """
    from fedfill.apps.schedule import rollback
    from fedfill.runs.run_folder import RunFolder

    folder, own = RunFolder.existing(run), HistorySettings()
    if params or presets or assignments or DEFAULT_FILE.exists():
        own = resolve(presets or (), params, assignments or ()).history
    say((rollback.undo if undo else rollback.roll_back)(folder, stint, reason, own))
    if folder.settings().history.remote and not own.remote:
        say("Nothing was pushed, as your own settings name no remote. `fedfill pool push` does it.")
