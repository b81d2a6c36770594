"""The command's entry point, and how failures end."""

import sys
from importlib.metadata import version

import typer

from fedfill.base.allocator import keep_freed_memory
from fedfill.base.cancellation import CancelledRunError
from fedfill.base.errors import InputError
from fedfill_cli import (
    check,
    compare,
    curating,
    demo_data,
    doctor,
    evaluate,
    forget,
    init,
    inspecting,
    leakage,
    models,
    photographs,
    plug_ins,
    provenance,
    run,
    search,
    serve,
    sites,
    terminal,
    verify,
)

BAD_INPUT = 2
SYSTEM_FAILURE = 1
INTERRUPTED = 130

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
    doctor.doctor,
    init.init,
    photographs.audit,
    photographs.browse,
    evaluate.evaluate,
    provenance.files,
    provenance.copy_model,
    models.predict,
    models.export_onnx,
    models.export_mlflow,
    compare.compare,
    search.search,
    run.report,
    run.fork,
    forget.forget,
    verify.verify,
    serve.serve,
    serve.promotions,
    serve.rollback,
    sites.site,
    leakage.leakage,
    sites.worker,
    sites.site_data,
    demo_data.demo_data,
):
    app.command()(command)

pool = typer.Typer(
    help="Inspect, curate and share a run's synthetic images.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
pool.command("list")(inspecting.list_images)
for action in (
    inspecting.versions,
    inspecting.show,
    inspecting.diff,
    inspecting.search,
    inspecting.audit,
    inspecting.browse,
    inspecting.redraw,
    curating.ban,
    curating.bans,
    curating.lift,
    curating.purge,
    curating.export,
    curating.push,
    curating.pull,
):
    pool.command()(action)
app.add_typer(pool, name="pool")

plugins = typer.Typer(
    help="List, add and remove a model's plug-in heads.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
plugins.command("list")(plug_ins.list_plug_ins)
plugins.command()(plug_ins.add)
plugins.command()(plug_ins.remove)
app.add_typer(plugins, name="plugins")


def main() -> None:
    keep_freed_memory()
    terminal.set_up()
    try:
        app(prog_name="fedfill")
    except SystemExit as ending:
        if ending.code == INTERRUPTED:  # Typer's answer to Ctrl-C
            terminal.complain("Interrupted. Finished work is kept, and the same command goes on.")
        raise
    except InputError as error:
        terminal.complain(str(error), error.detail)
        sys.exit(BAD_INPUT)
    except CancelledRunError as error:
        terminal.complain(
            str(error), "Finished rounds are kept. The same command goes on from here."
        )
        sys.exit(SYSTEM_FAILURE)
    except ModuleNotFoundError as error:
        if not version("fedfill").endswith("+site"):
            raise
        terminal.complain(
            f"This command needs {error.name}, which a site's install leaves out.",
            "For the whole of fedfill, run `pip install .` in its repository.",
        )
        sys.exit(BAD_INPUT)
    except OSError as error:
        terminal.complain(str(error), "Once that is mended, the same command goes on from here.")
        sys.exit(SYSTEM_FAILURE)
