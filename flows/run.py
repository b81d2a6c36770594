"""The run flow, which holds the only loop over rounds."""

import logging
from typing import Any

from prefect import State, flow, get_run_logger
from prefect.exceptions import Pause
from prefect.states import Cancelled

from fedfill.apps.curation.sharing import push_as_set
from fedfill.apps.tracking import tracked
from fedfill.base.cancellation import CancelledRunError
from fedfill.engine.run import Run
from fedfill.engine.stopping import reason_to_stop
from fedfill.engine.summary import finish
from fedfill.report.page import write_report
from fedfill.report.progress_lines import headline, log_round, log_start
from flows.artifacts import Artifacts
from flows.cluster import spread
from flows.oversight import close_dead_runs, overseen, tagged
from flows.rounds import handing, in_hand, round_flow, scheduler, task_runner

STOPPING = "Stopping after round %d of %d. %s"

logger = logging.getLogger("fedfill")


@flow(name="fedfill run")
def run_flow(folder: str) -> State[None] | None:
    run = in_hand()
    try:
        with overseen(run), spread(run):
            train(run)
    except CancelledRunError:
        return Cancelled(message="Finished rounds are kept. The same command resumes the run.")
    write_report(run.folder)
    push_as_set(run.folder, run.settings.history)
    return None


def train(run: Run) -> None:
    """Inside a flow, take an open run to its last round, and export its model."""
    settings, folder, artifacts = run.settings, run.folder, Artifacts(run)
    in_prefect = get_run_logger()
    log_start(run)
    subflow = round_flow.with_options(
        name=f"{settings.method} round", task_runner=task_runner(settings)
    )
    with tracked(run) as track:
        while (number := folder.rounds_done() + 1) <= run.last_round:
            if reason := reason_to_stop(run):
                for log in (logger, in_prefect):
                    log.info(STOPPING, number - 1, run.last_round, reason)
                break
            artifacts.refresh()
            track()
            with handing(run):
                (subflow if settings.subflows else subflow.fn)(folder.url, number)
            run.cancellation.check()
            log_round(run, manifest := folder.manifest(number))
            in_prefect.info(headline(run, manifest))
        finish(run, scheduler(run))
    artifacts.refresh(final=True)


def execute(run: Run) -> dict[str, Any]:
    """Run the flow on an open run, and return its summary."""
    name = run.folder.name.replace("{", "{{").replace("}", "}}")
    runnable = run_flow.with_options(task_runner=task_runner(run.settings), flow_run_name=name)
    with tagged(run.folder), handing(run):
        try:
            state = runnable(run.folder.url, return_state=True)
        except Pause:  # only a served run can be taken up again from the UI
            close_dead_runs(run.folder)
            raise CancelledRunError from None
    if state.is_cancelled():
        raise CancelledRunError
    state.result()
    return run.folder.summary()
