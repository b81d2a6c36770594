"""Keeping a run and Prefect's picture of it in step: cancellations, pauses, outages and deaths."""

import hashlib
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any
from uuid import UUID

import httpx
from prefect import runtime, settings, tags
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import Abort, Pause
from prefect.states import Cancelled, Crashed

from fedfill.base import incidents
from fedfill.base.cancellation import CancelledRunError
from fedfill.engine.run import Run
from fedfill.runs.run_folder import RunFolder
from flows.connection import is_temporary

LOOK_SECONDS = 2
STOPPED = ["CANCELLING", "CANCELLED", "PAUSED"]
UNDER_WAY = ["PENDING", "RUNNING", "CANCELLING"]


def tag_of(folder: RunFolder) -> str:
    place = folder.url if folder.s3 else f"{socket.gethostname()}:{folder.url}"
    return f"fedfill-{hashlib.sha256(place.encode()).hexdigest()[:8]}"


def tagged(folder: RunFolder) -> AbstractContextManager[Any]:
    return tags(tag_of(folder))


def is_resumable(flow_run: FlowRun) -> bool:
    return bool(flow_run.deployment_id and flow_run.state and flow_run.state.is_paused())


def close_dead_runs(folder: RunFolder, but: UUID | None = None) -> list[FlowRun]:
    """Prefect shows a killed flow as running for ever. Call this with the folder's lock held."""
    found = flow_runs([*UNDER_WAY, "PAUSED"], tags={"all_": [tag_of(folder)]})
    dead = [each for each in found if each.id != but and not is_resumable(each)]
    with get_client(sync_client=True) as client:
        for each in dead:
            asked = each.state and (each.state.is_cancelling() or each.state.is_paused())
            ending = Cancelled if asked else Crashed
            client.set_flow_run_state(each.id, ending(message="Its process stopped."), force=True)
    return dead


@contextmanager
def overseen(run: Run) -> Iterator[None]:
    """Inside a flow. What is asked of it, or of a round, raises CancelledRunError or Pause."""
    own, ended = UUID(runtime.flow_run.id), threading.Event()
    close_dead_runs(run.folder, but=own)
    if is_temporary():  # nobody could ask anything there
        yield
        return
    earlier = {each.id for each in flow_runs(STOPPED, parent_flow_run_id={"any_": [own]})}
    asked: list[FlowRun] = []

    def is_stopped() -> bool:
        """Rounds that stopped before a retry do not count."""
        for key in ("id", "parent_flow_run_id"):
            asked.extend(
                e for e in flow_runs(STOPPED, **{key: {"any_": [own]}}) if e.id not in earlier
            )
        return bool(asked)

    watch = partial(copy_context().run, _watch, run, is_stopped, ended)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
        if not (asked or is_stopped()):
            return
    except Pause:
        run.cancellation.set()
        raise
    except (Exception, Abort):
        # Prefect refuses a cancelled flow's next step, perhaps before the watcher has looked.
        if not (asked or is_stopped()):
            raise
    finally:
        ended.set()
    if (state := asked[0].state) and state.is_paused():
        raise Pause(state=state)
    raise CancelledRunError


def _watch(run: Run, is_stopped: Callable[[], bool], ended: threading.Event) -> None:
    answered, down = time.monotonic(), False
    with settings.temporary_settings({settings.PREFECT_CLIENT_MAX_RETRIES: 0}):
        while not ended.wait(LOOK_SECONDS):
            try:
                if is_stopped():
                    run.cancellation.set()
                    return
            except httpx.HTTPError:
                down = True
                continue
            if down:
                incidents.report(f"Prefect did not answer for {time.monotonic() - answered:.0f} s.")
            answered, down = time.monotonic(), False


def flow_runs(states: list[str], **criteria: Any) -> list[FlowRun]:
    wanted = FlowRunFilter.model_validate({"state": {"type": {"any_": states}}, **criteria})
    with get_client(sync_client=True) as client:
        return client.read_flow_runs(flow_run_filter=wanted)
