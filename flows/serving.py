"""Registering the deployments, and running what Prefect schedules for them, one run at a time.

Prefect's own runner would load whatever code a deployment names. This loop takes only parameters
from the server, and runs the flows that it has imported.
"""

import logging
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple, NoReturn, cast
from uuid import UUID

import httpx
from prefect import Flow, State
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.responses import SetStateStatus
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import Abort, ObjectNotFound, Pause
from prefect.flow_engine import run_flow_sync
from prefect.schedules import Cron, Schedule
from prefect.states import Pending, Suspended

from fedfill.apps.schedule.opening import require_same_kind
from fedfill.apps.schedule.promotion import abandon
from fedfill.base.errors import InputError
from fedfill.engine import loading
from fedfill.engine.admission import destination
from fedfill.engine.downloads import vet
from fedfill.engine.run import Pace
from fedfill.runs.run_folder import STINTS_FOLDER, RunFolder
from fedfill.runs.stints import read_stints, restorable_stints, standing_stint
from fedfill.storage.lock import holding, lock_of
from fedfill.storage.s3 import UnreachableError
from fedfill.storage.store import DamagedError
from flows import standing
from flows.forms import Choices
from flows.oversight import close_dead_runs, flow_runs, tag_of, tagged
from flows.rounds import task_runner
from flows.scheduled import SERVED, Served, roll_back_flow, train_flow, undo_flow

POLL_SECONDS = 1
FOLDER_SECONDS = 10  # between looks at the folder, which a command may have changed
CUT_SHORT = "The run was stopped only after that."

logger = logging.getLogger("fedfill")


class Deployments(NamedTuple):
    train: UUID
    roll_back: UUID
    undo: UUID


def serve(served: Served, name: str | None, cron: str | None, timezone: str) -> NoReturn:
    folder, schedule = served.folder, _schedule(cron, timezone)
    require_same_kind(destination(folder.url, served.settings), served.settings)
    with holding(lock_of(folder, "serving"), 0, f"{folder.url} is already being served."):
        vet(loading.load(served.settings))  # what fails now would fail in the night
        deployments = register(served, name or folder.name, schedule)
        shown: list[str] | None = None  # the stints' files, when Prefect was last told of them
        looks, lost_track = Pace(), True
        while True:
            try:
                if lost_track:
                    take_over(served, deployments)
                lost_track = False
                if looks.due(FOLDER_SECONDS) and shown != (files := folder.files(STINTS_FOLDER)):
                    show_stints(served, deployments)
                    shown = files
                if not run_next(served, deployments):
                    time.sleep(POLL_SECONDS)
            except (httpx.HTTPError, ObjectNotFound, Abort, UnreachableError) as error:
                if not lost_track:
                    logger.warning(
                        "Prefect or S3 is in trouble, and will be tried again: %r", error
                    )
                lost_track = True
                time.sleep(5 * POLL_SECONDS)


def register(served: Served, name: str, schedule: Schedule | None) -> Deployments:
    name, tags = re.sub(r"[^\w.-]", "-", name), [tag_of(served.folder)]
    defaults = {"choices": Choices.of(served.settings).model_dump(exclude_none=True)}
    schedules = [schedule] if schedule else []
    deployments = Deployments(
        _deploy(train_flow, name, tags=tags, schedules=schedules, parameters=defaults),
        _deploy(roll_back_flow, name, tags=tags),
        _deploy(undo_flow, name, tags=tags),
    )
    logger.info('Serving "%s" and its rollbacks as %s.', train_flow.name, name)
    return deployments


def take_over(served: Served, deployments: Deployments) -> None:
    """Close the flow runs of a process that died, and have the training among them resumed."""
    for dead in close_dead_runs(served.folder):
        if dead.deployment_id != deployments.train or _end_by_verdict(served, dead):
            continue
        if not (dead.state and dead.state.is_cancelling()):
            logger.warning("The run %s was interrupted, and is queued again.", dead.name)
            with get_client(sync_client=True) as client:
                client.create_flow_run_from_deployment(
                    deployments.train, parameters=dead.parameters
                )
    _abandon_if_cancelled(served.folder)


def run_next(served: Served, deployments: Deployments) -> bool:
    if (due := _claim(deployments)) is None:
        return False
    logger.info("Starting the run %s.", due.name)
    with suppress(DamagedError):  # the run itself fails for that, and names the repair
        _abandon_if_cancelled(served.folder)
    SERVED.set(served)
    training = train_flow.with_options(task_runner=task_runner(served.settings))
    flows: list[Flow[..., Any]] = [training, roll_back_flow, undo_flow]
    flow = dict(zip(deployments, flows, strict=True))[cast(UUID, due.deployment_id)]
    with tagged(served.folder), suppress(Pause):
        run_flow_sync(flow, due, due.parameters, return_type="state")
    ended = _settle(served, due.id)
    with suppress(DamagedError):
        show_stints(served, deployments)
    logger.info("The run %s is now: %s. %s", due.name, ended.name, ended.message or "")
    return True


def show_stints(served: Served, deployments: Deployments) -> None:
    if stints := read_stints(folder := served.folder):
        standing.propose(deployments.roll_back, standing_stint(stints))
        standing.propose(deployments.undo, next(reversed(restorable_stints(stints)), None))
        standing.show_reversals(folder, stints)
        standing.show_standing(folder, stints)


def _settle(served: Served, identity: UUID) -> State[Any]:
    """Prefect refuses the ending of a flow run that was asked to stop, however late."""
    flow_run = _read(identity)
    if flow_run.state_type not in (StateType.COMPLETED, StateType.FAILED):
        close_dead_runs(served.folder, but=identity)  # a round that was paused
        if not _end_by_verdict(served, flow_run) and flow_run.state_type == StateType.RUNNING:
            standing.force(flow_run, Suspended(message="One of its rounds was paused."))
    return cast(State[Any], _read(identity).state)


def _end_by_verdict(served: Served, flow_run: FlowRun) -> bool:
    stint = standing.stint_of(served.folder, flow_run)
    if not stint or stint.outcome in ("unfinished", "cancelled"):
        return False
    standing.force(flow_run, standing.ending(served.folder, stint, CUT_SHORT))
    return True


def _abandon_if_cancelled(folder: RunFolder) -> None:
    """No process sees the cancellation of a run that is paused, or whose process has died."""
    for latest in read_stints(folder)[-1:]:
        if not latest.verdict and standing.runs_of(folder, latest, "CANCELLED"):
            abandon(folder, latest, standing.CANCELLED)


def _claim(deployments: Deployments) -> FlowRun | None:
    """Rollbacks go first, and then what has been due for longest. A paused run keeps its turn."""
    now = datetime.now(UTC)
    with get_client(sync_client=True) as client:
        due = client.get_scheduled_flow_runs_for_deployments([*deployments], scheduled_before=now)
        due.sort(key=lambda run: (run.deployment_id == deployments.train, run.expected_start_time))
        for each in due:
            trains = each.deployment_id == deployments.train
            if trains and flow_runs(["PAUSED"], deployment_id={"any_": [deployments.train]}):
                break
            if client.set_flow_run_state(each.id, Pending()).status == SetStateStatus.ACCEPT:
                claimed = _read(each.id)
                # Or Prefect would take its first rounds' subflows for those of the rounds to come.
                claimed.empirical_policy.resuming = False
                return claimed
    return None


def _read(flow_run: UUID) -> FlowRun:
    with get_client(sync_client=True) as client:
        return client.read_flow_run(flow_run)


def _deploy(flow: Flow[..., Any], name: str, **options: Any) -> UUID:
    return cast(UUID, RunnerDeployment.from_flow(flow, name, **options).apply())


def _schedule(cron: str | None, timezone: str) -> Schedule | None:
    if cron is None:
        return None
    try:
        CronSchedule(cron=cron, timezone=timezone)  # this one checks the time zone too
        return Cron(cron, timezone=timezone)
    except ValueError:
        raise InputError(
            '--cron takes five fields, as in "0 2 * * *" for 02:00 each day, and --timezone a name'
            " such as Europe/Lisbon."
        ) from None
