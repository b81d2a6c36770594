"""The only loop over rounds. It knows no Prefect, so a run that shows nothing starts no server."""

import logging

from fedfill.apps.curation.sharing import push_as_set
from fedfill.apps.tracking import tracked
from fedfill.engine.graph import Scheduler, in_threads
from fedfill.engine.rounds import play
from fedfill.engine.run import Run
from fedfill.engine.sharing_out import thread_count
from fedfill.engine.stopping import reason_to_stop
from fedfill.engine.summary import finish
from fedfill.report.progress_lines import headline, log_round, log_start

logger = logging.getLogger("fedfill")


class Loop:
    """Each round's graph runs in threads. A subclass may show it in Prefect."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def train(self) -> None:
        """Take an open run to its last round, and export its model."""
        run, folder = self.run, self.run.folder
        log_start(run)
        with tracked(run) as track:
            while (number := folder.rounds_done() + 1) <= run.last_round:
                if reason := reason_to_stop(run):
                    stopping = f"Stopping after round {number - 1} of {run.last_round}. {reason}"
                    logger.info("%s", stopping)
                    self.tell(stopping)
                    break
                track()
                self.play(number)
                run.cancellation.check()
                log_round(run, manifest := folder.manifest(number))
                self.tell(headline(run, manifest))
            finish(run, self.scheduler())

    def play(self, number: int) -> None:
        play(self.run, number, self.scheduler())

    def scheduler(self) -> Scheduler:
        return in_threads(thread_count(self.run.settings))

    def tell(self, line: str) -> None:
        """To those who do not see the terminal."""


def publish(run: Run) -> None:
    """Write the report of a finished run, and push its history if it is set to."""
    from fedfill.report.page import write_report  # round 1 need not wait for Matplotlib

    write_report(run.folder)
    push_as_set(run.folder, run.settings.history)
