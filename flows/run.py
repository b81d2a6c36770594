"""The run flow."""

from typing import Any

from prefect import State, flow, get_run_logger
from prefect.exceptions import Pause
from prefect.states import Cancelled

from fedfill.base.cancellation import CancelledRunError
from fedfill.engine.graph import Scheduler
from fedfill.engine.run import Run
from flows.artifacts import Artifacts
from flows.cluster import spread
from flows.loop import Loop, publish
from flows.oversight import close_dead_runs, overseen, tagged
from flows.rounds import handing, in_hand, round_flow, scheduler, task_runner


@flow(name="fedfill run")
def run_flow(folder: str) -> State[None] | None:
    run = in_hand()
    try:
        with overseen(run), spread(run):
            ShownLoop(run).train()
    except CancelledRunError:
        return Cancelled(message="Finished rounds are kept. The same command resumes the run.")
    publish(run)
    return None


class ShownLoop(Loop):
    """Inside a flow, with a subflow for each round, tasks, artifacts and a log."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._artifacts, settings = Artifacts(run), run.settings
        name = f"{settings.method} round"
        subflow = round_flow.with_options(name=name, task_runner=task_runner(settings))
        self._round = subflow if settings.subflows else subflow.fn

    def train(self) -> None:
        super().train()
        self._artifacts.refresh(final=True)

    def play(self, number: int) -> None:
        self._artifacts.refresh()
        with handing(self.run):
            self._round(self.run.folder.url, number)

    def scheduler(self) -> Scheduler:
        return scheduler(self.run)

    def tell(self, line: str) -> None:
        get_run_logger().info(line)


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
