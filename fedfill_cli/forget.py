"""`fedfill forget`."""

import json
from typing import Annotated

from typer import Option

from fedfill.base.errors import InputError
from fedfill.settings import Settings, resolve
from fedfill.settings.inheritance import on_this_machine
from fedfill.settings.layers import DEFAULT_FILE
from fedfill_cli.options import Assignments, Params, RunDir
from fedfill_cli.run import show_results, train_and_show
from fedfill_cli.terminal import say
from flows.connection import await_server, prefect_server


def forget(
    run: RunDir,
    sites: Annotated[list[str], Option("--site", metavar="NAME", help="A site that is leaving.")],
    params: Params = None,
    assignments: Assignments = None,
) -> None:
    """Make a run's model again without a site's influence, and say what that costs.

    It goes by the run's settings. Addresses, keys and consent come from your own.
    """
    from fedfill.engine.going_on import obstacle
    from fedfill.runs.history.project import Project
    from fedfill.runs.run_folder import RunFolder
    from fedfill.runs.stints import read_stints

    folder = RunFolder.existing(run)
    own = resolve((), params) if params or DEFAULT_FILE.exists() else None
    settings = _without(on_this_machine(folder.settings(), own, assignments or ()), sites)
    if reason := obstacle(folder, settings):
        raise InputError(
            f"Nothing was forgotten, as {reason}. Start a new run with clients.without."
        )
    for site in sites:
        if any(site in each.left for each in folder.record().changes):
            say(f"{site} has been forgotten before.")
    if stints := read_stints(folder):
        rounds = max(1, folder.settings().rounds - stints[-1].plan.first_round + 1)
        is_given = settings.rounds != folder.settings().rounds
        _one_more_stint(
            settings if is_given else settings.model_copy(update={"rounds": rounds}), run
        )
    else:
        train_and_show(settings, run, set_aside=False)
    if Project.around(folder):
        say(
            "The project's other runs, its model/ and its results/ still have that influence. In"
            f" params.yaml, set clients.without to {json.dumps(settings.clients.without)}, and then"
            " run dvc repro."
        )


def _without(settings: Settings, sites: list[str]) -> Settings:
    everyone = tuple(dict.fromkeys([*settings.clients.without, *sites]))
    clients = settings.clients.model_copy(update={"without": everyone})
    return settings.model_copy(update={"clients": clients})


def _one_more_stint(settings: Settings, out: str) -> None:
    with prefect_server():
        await_server()

        from fedfill.report.results import Result
        from fedfill.runs.run_folder import RunFolder
        from fedfill.runs.stints import read_stints, what_stands
        from flows.scheduled import Served, train_now

        verdict = train_now(Served(settings, folder := RunFolder.at(out)))
        show_results([Result.read(folder)], out)
        say(f"{verdict} {what_stands(read_stints(folder))}")
