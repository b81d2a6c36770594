"""`fedfill files` and `copy-model`: what a model was trained on, and handing it over."""

import json
import sys
from collections import Counter
from dataclasses import astuple, fields
from typing import Annotated

from typer import Argument, Option

from fedfill.base.errors import InputError
from fedfill_cli.model_options import ModelDir, OwnRun
from fedfill_cli.options import AsJson, ReadingAssignments
from fedfill_cli.terminal import say, show_table


def files(
    data: Annotated[str, Argument(help="Your data, in any form of data.train.")],
    model: Annotated[
        str | None, Option(metavar="DIR", help="List them for this model, or this run's.")
    ] = None,
    site: Annotated[
        str | None, Option(metavar="NAME", help="List them for each run of this site of yours.")
    ] = None,
    run: OwnRun = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV instead of a table.")] = False,
    assignments: ReadingAssignments = None,
) -> None:
    """List which of your files were trained, validated and tested on."""
    if bool(model) == bool(site) or (run and site):
        raise InputError("Give either --model, with or without --run, or else --site.")
    if as_json and as_csv:
        raise InputError("Give --json or --csv, not both.")
    from fedfill.apps.inference.used_files import UsedFile
    from fedfill.apps.model import Model
    from fedfill.apps.site.used_files import used_files
    from fedfill.report import spreadsheet

    if site:
        rows = used_files(site, data, assignments or ())
    else:
        rows = Model(str(model), device="cpu").files(data, run=run, settings=assignments)
    header = [each.name for each in fields(UsedFile)]
    if as_json:
        print(json.dumps([vars(row) for row in rows], indent=1))
    elif as_csv:
        sys.stdout.buffer.write(spreadsheet.as_csv(header, map(astuple, rows)))
    else:
        show_table(header, ([cell or "" for cell in astuple(row)] for row in rows), left=4)
        counts = Counter((row.run, row.part) for row in rows)
        for each in dict.fromkeys(row.run for row in rows):
            parts = (f"{n:,} {part}" for (by, part), n in counts.most_common() if by == each)
            say(f"Run {each}: {', '.join(parts)}.")


def copy_model(
    model_dir: ModelDir,
    out: Annotated[str, Option(metavar="DIR", help="A new or empty folder, here or on S3.")],
    plug_ins: Annotated[
        bool, Option("--plug-ins", help="Also the plug-ins, with sites' names, sizes and features.")
    ] = False,
) -> None:
    """Copy a model with its card, and without its run or any site's counts."""
    from fedfill.apps.inference import copying

    say(f"Wrote {', '.join(copying.copy_model(model_dir, out, plug_ins))} to {out}.")
