"""The flows behind the deployments."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace

from prefect import State, flow
from prefect.states import Cancelled, Completed, Failed

from fedfill.apps.curation.sharing import push_as_set
from fedfill.apps.schedule import promotion, rollback
from fedfill.apps.schedule.opening import open_stint
from fedfill.base.cancellation import CancelledRunError
from fedfill.base.errors import InputError
from fedfill.engine.rounds import record_versions
from fedfill.engine.run import Run
from fedfill.engine.summary import UntrainedError
from fedfill.report.page import write_report
from fedfill.runs.run_folder import RunFolder
from fedfill.runs.stints import Stint
from fedfill.settings import Settings
from fedfill.settings.sharing import HistorySettings
from flows import artifacts, standing
from flows.cluster import spread
from flows.forms import Choices, in_the_forms_words
from flows.oversight import overseen, tagged
from flows.rounds import scheduler, task_runner
from flows.run import ShownLoop

logger = logging.getLogger("fedfill")


@dataclass(frozen=True)
class Served:
    """It comes from this machine, never from the Prefect server."""

    settings: Settings
    folder: RunFolder


SERVED: ContextVar[Served] = ContextVar("served")


@flow(name="fedfill train")
def train_flow(choices: Choices) -> State[None]:
    """Go on from the standing model and its pool, on the sites' current data.

    The new model is promoted if it beats chance, is no worse, and has lost no class or site.
    """
    served = _served()
    try:
        settings = choices.applied_to(served.settings)
    except InputError as error:
        return Failed(message=in_the_forms_words(str(error)))  # whole, as it names only settings
    try:
        with open_stint(settings, served.folder.url) as (run, stint):
            standing.label(stint)
            ending = _train_and_judge(run, stint)
            record_versions(run)
            push_as_set(run.folder, settings.history)
            return ending
    except InputError as error:
        return _failed(error)


@flow(name="fedfill roll back", flow_run_name="roll back stint {stint}")
def roll_back_flow(stint: int, reason: str = "") -> State[None]:
    """Put the previously promoted model back in place. The next run goes on from it.

    Args:
        stint: The number of the model to remove. If another stands by then, nothing is removed.
        reason: For the record.
    """
    return _reverse(rollback.roll_back, stint, reason)


@flow(name="fedfill undo rollback", flow_run_name="restore stint {stint}")
def undo_flow(stint: int, reason: str = "") -> State[None]:
    """Let a model that was rolled back stand again.

    Args:
        stint: The number of the model to put back.
        reason: For the record.
    """
    return _reverse(rollback.undo, stint, reason)


def train_now(served: Served) -> str:
    """One stint outside the schedule. Returns the verdict."""
    SERVED.set(served)
    runnable = train_flow.with_options(task_runner=task_runner(served.settings))
    with tagged(served.folder):
        state = runnable(Choices.of(served.settings), return_state=True)
    if state.is_cancelled():
        raise CancelledRunError
    if not state.is_completed():
        raise InputError(state.message or "The run failed.")
    return state.message or ""


def _reverse(
    act: Callable[[RunFolder, int, str, HistorySettings], str], stint: int, reason: str
) -> State[None]:
    served = _served()
    try:
        return Completed(message=act(served.folder, stint, reason, served.settings.history))
    except InputError as error:
        return _failed(error)


def _served() -> Served:
    """Dask gets a copy of every global that a flow itself names, and this one cannot be copied."""
    return SERVED.get()


def _train_and_judge(run: Run, stint: Stint) -> State[None]:
    try:
        with overseen(run), spread(run):
            ShownLoop(run).train()
            verdict = promotion.judge(run, stint, scheduler(run))
    except CancelledRunError:
        promotion.abandon(run.folder, stint, standing.CANCELLED)
        return Cancelled(message="The standing model stays, and finished rounds are kept.")
    except UntrainedError as error:
        promotion.reject_untrained(run.folder, stint, str(error))
        return _failed(error)
    promotion.enact(run.folder, stint, verdict)
    write_report(run.folder)
    artifacts.show_verdict(run, verdict)
    return standing.ending(run.folder, replace(stint, verdict=verdict))


def _failed(error: InputError) -> State[None]:
    logger.warning("%s\n%s", error, error.detail)
    # The lines after the first may name files, which Prefect must not store.
    first, more, _ = in_the_forms_words(str(error)).partition("\n")
    return Failed(message=f"{first} The coordinator's log has the rest." if more else first)
