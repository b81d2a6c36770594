"""The command's entry point, and how failures end."""

import sys

import typer

from fedfill.errors import InputError
from fedfill_cli import check, init, models, run, terminal

BAD_INPUT = 2
SYSTEM_FAILURE = 1

app = typer.Typer(
    help="Federated learning on skewed data, with the gaps filled by generated images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    run.run,
    check.check,
    init.init,
    models.evaluate,
    models.predict,
    run.report,
    init.demo_data,
):
    app.command()(command)


def main() -> None:
    terminal.set_up()
    try:
        app(prog_name="fedfill")
    except InputError as error:
        terminal.complain(str(error), error.detail)
        sys.exit(BAD_INPUT)
    except OSError as error:
        terminal.complain(str(error), "Once that is mended, the same command goes on from here.")
        sys.exit(SYSTEM_FAILURE)
