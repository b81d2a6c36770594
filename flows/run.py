"""The run flow, which holds the only loop over rounds."""

from typing import Any

from prefect import flow
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from fedfill.federation.run import OPEN_RUNS, Run
from fedfill.federation.summary import finish
from fedfill.report.page import write_report
from fedfill.report.progress_lines import log_round, log_start
from flows.rounds import ROUND_FLOWS


@flow(name="fedfill run")
def run_flow(folder: str) -> dict[str, Any]:
    run = OPEN_RUNS[folder]
    settings, done = run.settings, run.folder.rounds_done()
    round_flow = ROUND_FLOWS[settings.method].with_options(task_runner=_workers(run))
    log_start(run.folder, done, settings.rounds)
    for number in range(done + 1, settings.rounds + 1):
        (round_flow if settings.subflows else round_flow.fn)(folder, number)
        log_round(run.folder.manifest(number), settings.rounds)
    summary = finish(run)
    write_report(run.folder)
    return summary


def execute(run: Run) -> dict[str, Any]:
    """Take an open run to its last round, and return its summary."""
    name = run.folder.path.name.replace("{", "{{").replace("}", "}}")
    return run_flow.with_options(task_runner=_workers(run), flow_run_name=name)(run.folder.url)


def _workers(run: Run) -> TaskRunner[Any]:
    return ThreadPoolTaskRunner(max_workers=run.settings.workers)
