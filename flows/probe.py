"""The flow of `fedfill check --probe`."""

import tempfile
from pathlib import Path
from pkgutil import resolve_name

from prefect import flow

from fedfill.engine.admission import open_run
from fedfill.engine.probe import Probe, Probed
from fedfill.engine.rounds import open_round
from fedfill.report.contact_sheet import contact_sheet
from fedfill.settings import Settings
from fedfill.settings.registry import PROBE
from flows.connection import await_server
from flows.rounds import handing, in_hand, scheduler, task_runner

SHEET_CLASSES = 60


@flow(name="fedfill probe", persist_result=False)
def probe_flow() -> Probed:
    run = in_hand()
    return _probe().carry_out(open_round(run, 1, scheduler(run)))


def probe(settings: Settings, images: int, sheet: Path) -> Probed:
    """It leaves only the sheet behind."""
    settings = _probe().settings(settings, images)
    with (
        tempfile.TemporaryDirectory(prefix="fedfill-probe-") as home,
        open_run(settings, Path(home) / "probe", set_aside=False) as run,
        handing(run),
    ):
        await_server()
        found = probe_flow.with_options(task_runner=task_runner(settings))()
        if found.drawn:
            sheet.parent.mkdir(parents=True, exist_ok=True)
            contact_sheet(run.folder, found.drawn, SHEET_CLASSES).savefig(sheet, format="png")
    return found


def _probe() -> Probe:
    return resolve_name(PROBE)()
