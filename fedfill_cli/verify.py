"""`fedfill verify`: whether a run's files are as they were written."""

import json
from typing import Annotated

from typer import Option

from fedfill.base.errors import InputError, bullets
from fedfill_cli.options import AsJson, RunDir
from fedfill_cli.terminal import say

NO_COPY = (
    "Put these back from a backup. Otherwise, `fedfill fork` goes on from a round before the"
    " damage, if its checkpoint was kept. A ban that no round has applied can be deleted and made"
    " again."
)


def verify(
    run: RunDir,
    repair: Annotated[
        bool, Option("--repair", help="Restore or rebuild what is missing or damaged.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check a run and its history against their digests."""
    from fedfill.apps.curation import verification
    from fedfill.runs.run_folder import RunFolder

    folder = RunFolder.at(run)
    found = (verification.repair if repair else verification.verify)(folder)
    if as_json:
        faults = [vars(fault) for fault in found.faults]
        print(json.dumps({"sound": not faults} | vars(found) | {"faults": faults}, indent=1))
    else:
        for path, outcome in found.repaired.items():
            say(f"{path}: {outcome}")
        if found.set_aside:
            say(f"What was replaced is in {found.set_aside}.")
    if named := [f"{fault.in_words()}. {fault.cause}".strip() for fault in found.faults]:
        if repair:
            raise InputError(f"No intact copy was found:{bullets(named)}", NO_COPY)
        raise InputError(
            f"The run in {run} is damaged:{bullets(named)}",
            f"To repair it: {folder.repair_command}",
        )
    if not as_json:
        say(f"{run} is sound, with {folder.rounds_done()} rounds.")
