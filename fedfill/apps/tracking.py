"""Keeping DVC's files, and any MLflow server, abreast of a run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fedfill.apps.mlflow.tracking import MlflowRecord, Status
from fedfill.base.cancellation import CancelledRunError
from fedfill.engine.run import Pace, Run
from fedfill.report.live import of_summary, write_live

REFRESH_SECONDS = 2


@contextmanager
def tracked(run: Run) -> Iterator[Callable[[], None]]:
    """Gives the function to call before each round. Tiny rounds are shown several at a time."""
    url, pace = run.settings.tracking.mlflow, Pace()
    record = MlflowRecord(run, url) if url else None

    def publish(status: Status) -> None:
        final = of_summary(run.folder.summary()) if status == "FINISHED" else {}
        write_live(run, final)
        if record:
            record.send(status, final)

    def refresh() -> None:
        if run.settings.subflows or pace.due(REFRESH_SECONDS):
            publish("RUNNING")

    try:
        yield refresh
    except BaseException as error:
        if record:
            was_stopped = isinstance(error, CancelledRunError | KeyboardInterrupt)
            record.send("KILLED" if was_stopped else "FAILED", {})
        raise
    publish("FINISHED")
