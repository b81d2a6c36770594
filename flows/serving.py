"""Registering the deployments, and running what Prefect schedules for them, one run at a time.

Prefect's own runner would load whatever code a deployment names. This loop takes only parameters
from the server, and runs the flows that it has imported.
"""

import logging
import re
import time
from datetime import UTC, datetime
from typing import Any, NoReturn, cast
from uuid import UUID

import httpx
from prefect import Flow, State
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import SetStateStatus
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import Abort, ObjectNotFound
from prefect.flow_engine import run_flow_sync
from prefect.schedules import Cron, Schedule
from prefect.states import Pending

from fedfill.apps.schedule.opening import require_same_kind
from fedfill.apps.schedule.promotion import abandon
from fedfill.base.errors import InputError
from fedfill.engine.admission import destination
from fedfill.runs.stints import read_stints
from fedfill.storage.lock import holding, lock_of
from fedfill.storage.s3 import UnreachableError
from flows.forms import Choices
from flows.oversight import close_dead_runs, tag_of, tagged
from flows.rounds import task_runner
from flows.scheduled import SERVED, Served, roll_back_flow, train_flow

POLL_SECONDS = 1

Deployments = dict[UUID, Flow[..., Any]]

logger = logging.getLogger("fedfill")


def serve(served: Served, name: str | None, cron: str | None, timezone: str) -> NoReturn:
    folder, schedule = served.folder, _schedule(cron, timezone)
    require_same_kind(destination(folder.url, served.settings), served.settings)
    with holding(lock_of(folder, "serving"), 0, f"{folder.url} is already being served."):
        deployments = register(served, name or folder.name, schedule)
        lost_track = True
        while True:
            try:
                if lost_track:
                    take_over(served, deployments)
                lost_track = False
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
    training = train_flow.with_options(task_runner=task_runner(served.settings))
    defaults = {"choices": Choices.of(served.settings).model_dump(exclude_none=True)}
    schedules = [schedule] if schedule else []
    deployments: Deployments = {
        _deploy(training, name, tags=tags, schedules=schedules, parameters=defaults): training,
        _deploy(roll_back_flow, name, tags=tags): roll_back_flow,
    }
    logger.info('Serving "%s" and "%s" as %s.', training.name, roll_back_flow.name, name)
    return deployments


def take_over(served: Served, deployments: Deployments) -> None:
    """Close the flow runs of a process that died, and have the training among them resumed."""
    for dead in close_dead_runs(served.folder):
        flow = deployments.get(dead.deployment_id) if dead.deployment_id else None
        if not dead.deployment_id or not flow or flow.name != train_flow.name:
            continue
        latest = next(reversed(read_stints(served.folder)), None)
        verdict = latest.verdict if latest else None
        if dead.state and dead.state.is_cancelling():
            if latest and not verdict:
                abandon(served.folder, latest, "It was cancelled in Prefect.")
        elif not (verdict and dead.start_time and verdict.made > dead.start_time):
            logger.warning("The run %s was interrupted, and is queued again.", dead.name)
            with get_client(sync_client=True) as client:
                client.create_flow_run_from_deployment(
                    dead.deployment_id, parameters=dead.parameters
                )


def run_next(served: Served, deployments: Deployments) -> bool:
    with get_client(sync_client=True) as client:
        due = _claim(client, deployments)
    if due is None or due.deployment_id is None:
        return False
    logger.info("Starting the run %s.", due.name)
    SERVED.set(served)
    with tagged(served.folder):
        flow = deployments[due.deployment_id]
        state = cast(State[Any], run_flow_sync(flow, due, due.parameters, return_type="state"))
    logger.info("The run %s has ended: %s. %s", due.name, state.name, state.message or "")
    return True


def _deploy(flow: Flow[..., Any], name: str, **options: Any) -> UUID:
    return cast(UUID, RunnerDeployment.from_flow(flow, name, **options).apply())


def _claim(client: SyncPrefectClient, deployments: Deployments) -> FlowRun | None:
    """The run that has been due for longest. The others wait their turn."""
    now = datetime.now(UTC)
    due = client.get_scheduled_flow_runs_for_deployments(list(deployments), scheduled_before=now)
    for each in sorted(due, key=lambda run: run.expected_start_time or now):
        if client.set_flow_run_state(each.id, Pending()).status == SetStateStatus.ACCEPT:
            return client.read_flow_run(each.id)
    return None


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
