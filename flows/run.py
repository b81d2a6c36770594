"""The run flow, which holds the only loop over rounds."""

from typing import Any

from prefect import Flow, State, flow
from prefect.states import Cancelled
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from fedfill.cancellation import CancelledRunError
from fedfill.curation.sharing import push_as_set
from fedfill.data.kinds import KINDS
from fedfill.federation.run import Run, opened
from fedfill.federation.stopping import stalled
from fedfill.federation.summary import finish, require_progress
from fedfill.report.page import write_report
from fedfill.report.progress_lines import log_round, log_start
from fedfill.settings import Settings
from flows.artifacts import Artifacts
from flows.cluster import spread
from flows.graph import thread_count
from flows.oversight import overseen, tagged
from flows.plug_ins import plug_in_flow
from flows.rounds import round_flow


@flow(name="fedfill run")
def run_flow(folder: str) -> State[None] | None:
    run = opened(folder)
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
    log_start(folder, folder.rounds_done(), settings.rounds)
    while (number := folder.rounds_done() + 1) <= settings.rounds and not stalled(run):
        artifacts.refresh()
        _call(round_flow(settings, number), run, number)
        log_round(folder.manifest(number), settings.rounds, KINDS[settings.data.kind].noun)
    require_progress(run)
    finish(run, _call(plug_in_flow, run, folder.rounds_done()) if settings.hpfl.enabled else {})
    artifacts.refresh(final=True)


def _call(graph: Flow[..., Any], run: Run, number: int) -> Any:
    subflow = (
        graph.with_options(task_runner=task_runner(run.settings))
        if run.settings.subflows
        else graph.fn
    )
    result = subflow(run.folder.url, number)
    run.cancellation.check()
    return result


def execute(run: Run) -> dict[str, Any]:
    """Run the flow on an open run, and return its summary."""
    name = run.folder.name.replace("{", "{{").replace("}", "}}")
    runnable = run_flow.with_options(task_runner=task_runner(run.settings), flow_run_name=name)
    with tagged(run.folder):
        state = runnable(run.folder.url, return_state=True)
    if state.is_cancelled():
        raise CancelledRunError
    state.result()
    return run.folder.summary()


def task_runner(settings: Settings) -> TaskRunner[Any]:
    return ThreadPoolTaskRunner(max_workers=thread_count(settings))
