"""Keeping a run and Prefect's picture of it in step: cancellations, outages and dead flow runs."""

import hashlib
import socket
import threading
import time
from collections.abc import Iterator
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
from prefect.exceptions import Abort
from prefect.states import Cancelled, Crashed

from fedfill.base import incidents
from fedfill.base.cancellation import CancelledRunError
from fedfill.engine.run import Run
from fedfill.runs.run_folder import RunFolder
from flows.connection import is_temporary

LOOK_SECONDS = 2
STOPPED = ["CANCELLING", "CANCELLED"]
UNDER_WAY = ["PENDING", "RUNNING", "CANCELLING"]


def tag_of(folder: RunFolder) -> str:
    place = folder.url if folder.s3 else f"{socket.gethostname()}:{folder.url}"
    return f"fedfill-{hashlib.sha256(place.encode()).hexdigest()[:8]}"


def tagged(folder: RunFolder) -> AbstractContextManager[Any]:
    return tags(tag_of(folder))


def close_dead_runs(folder: RunFolder, but: UUID | None = None) -> list[FlowRun]:
    """Prefect shows a killed flow as running for ever. Call this with the folder's lock held."""
    dead = _flow_runs(UNDER_WAY, tags={"all_": [tag_of(folder)]})
    dead = [each for each in dead if each.id != but]
    with get_client(sync_client=True) as client:
        for each in dead:
            asked = each.state and each.state.is_cancelling()
            ending = Cancelled if asked else Crashed
            client.set_flow_run_state(each.id, ending(message="Its process stopped."), force=True)
    return dead


@contextmanager
def overseen(run: Run) -> Iterator[None]:
    """Inside a flow: a cancellation of it, or of one of its rounds, raises CancelledRunError."""
    own, ended = UUID(runtime.flow_run.id), threading.Event()
    close_dead_runs(run.folder, but=own)
    if not is_temporary():  # else nobody could cancel it there
        watch = partial(copy_context().run, _watch, run, own, ended)
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except (Exception, Abort):
        # Prefect refuses a cancelled flow's next step, perhaps before the watcher has looked.
        if run.cancellation.is_set() or _cancelled(own):
            raise CancelledRunError from None
        raise
    finally:
        ended.set()


def _watch(run: Run, own: UUID, ended: threading.Event) -> None:
    answered, down = time.monotonic(), False
    with settings.temporary_settings({settings.PREFECT_CLIENT_MAX_RETRIES: 0}):
        while not ended.wait(LOOK_SECONDS):
            try:
                if _cancelled(own):
                    run.cancellation.set()
                    return
            except httpx.HTTPError:
                down = True
                continue
            if down:
                incidents.report(f"Prefect did not answer for {time.monotonic() - answered:.0f} s.")
            answered, down = time.monotonic(), False


def _cancelled(own: UUID) -> bool:
    return any(
        _flow_runs(STOPPED, **{key: {"any_": [own]}}) for key in ("id", "parent_flow_run_id")
    )


def _flow_runs(states: list[str], **criteria: Any) -> list[FlowRun]:
    wanted = FlowRunFilter.model_validate({"state": {"type": {"any_": states}}, **criteria})
    with get_client(sync_client=True) as client:
        return client.read_flow_runs(flow_run_filter=wanted)
