"""A small warm start and nothing else, to learn whether the generator can draw the classes."""

import tempfile
from pathlib import Path

from prefect import flow

from fedfill.federation.admission import open_run
from fedfill.methods.generation.records import Update, WarmStart
from fedfill.methods.registry import METHODS
from fedfill.report.contact_sheet import contact_sheet
from fedfill.settings import Settings
from fedfill.settings.speed import DaskSettings
from flows.connection import await_server
from flows.graph import Graph
from flows.rounds import warm_up
from flows.run import task_runner

MOST_STEPS = 300
SHEET_CLASSES = 60


@flow(name="fedfill probe")
def probe_flow(folder: str) -> Update:
    graph = Graph(folder, 1)
    graph.at.open()
    settled = warm_up(graph)
    graph.finish()
    graph.at.run.cancellation.check()
    return graph.at.load(settled.result(), Update)


def probe(settings: Settings, images: int, sheet: Path) -> WarmStart:
    """It leaves only the sheet behind."""
    steps = min(settings.warm_start.steps, MOST_STEPS)
    small = settings.warm_start.model_copy(
        update={"enabled": True, "images": images, "steps": steps}
    )
    settings = settings.model_copy(
        update={"method": "fedavg", "warm_start": small, "dask": DaskSettings()}
    )
    with (
        tempfile.TemporaryDirectory(prefix="fedfill-probe-") as home,
        open_run(settings, METHODS[settings.method], Path(home) / "probe", set_aside=False) as run,
    ):
        await_server()
        found = probe_flow.with_options(task_runner=task_runner(settings))(run.folder.url)
        if found.pool:
            sheet.parent.mkdir(parents=True, exist_ok=True)
            contact_sheet(run.folder, found.pool, SHEET_CLASSES).savefig(sheet, format="png")
    return found.details.warm_start or WarmStart(images=0)
