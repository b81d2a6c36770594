"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Params = Annotated[
    Path | None,
    Option(metavar="FILE", help="A settings file. With no preset, the default is ./params.yaml."),
]
Presets = Annotated[
    list[str] | None,
    Option("--preset", metavar="NAME", help="A task, then a recipe. Applied before the file."),
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="One setting. Applied last."),
]
ReadingAssignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="How to read the data, such as data.columns."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
RunDir = Annotated[str, Argument(metavar="RUN", help="A run folder, here or on S3.")]
Out = Annotated[str, Option(metavar="DIR", help="The run folder, here or on S3.")]
Reason = Annotated[str, Option(metavar="TEXT", help="Why. It is kept with the record.")]
RoundNumber = Annotated[
    int | None, Option("--round", metavar="N", help="The pool after this round, not the latest.")
]
Everything = Annotated[bool, Option("--all", help="Also the images that have left the pool.")]
