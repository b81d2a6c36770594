"""Reaching Prefect: the user's own server if one is configured, or else a temporary one."""

import logging
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fedfill.base import hosts
from fedfill.base.errors import InputError

START_SECONDS = 180
FIRST_CONTACT_SECONDS = 60  # after a power cut, the server comes up beside us
QUIET = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
}
# The waits between tries double, so this sits out a restart of up to 17 minutes.
PATIENT = {"PREFECT_CLIENT_MAX_RETRIES": "9"}
PREFECT_CLOUD = "prefect.cloud"
TEMPORARY_USER = "fedfill-temporary"

logger = logging.getLogger("fedfill")


@contextmanager
def prefect_server(needed: bool = False, temporary: bool = True) -> Iterator[bool]:
    """Point Prefect at a server, and say whether there is one.

    Where the user has none, a `temporary` one starts in the background; see `await_server`.
    """
    for name, value in (QUIET | PATIENT).items():
        os.environ.setdefault(name, value)  # Prefect reads these when it is imported
    from prefect import settings

    configured, doubt = settings.get_current_settings().api.url, ""
    if configured and not (doubt := doubt_about(configured)):
        hosts.approach("The Prefect server", configured)
        yield True
        return
    if needed:
        raise InputError(
            "Schedules need a Prefect server of your own. Start one with `prefect server start`,"
            f" and set PREFECT_API_URL. {doubt}".strip()
        )
    if doubt:
        logger.info(doubt)
    if not temporary:
        yield False
        return
    # Other users of the machine can reach loopback.
    password = f"{TEMPORARY_USER}:{secrets.token_urlsafe()}"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        hosts.approach("A temporary Prefect server", url)
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", "flows.temporary_server", str(listener.fileno())],
            env=os.environ | {"PREFECT_SERVER_API_AUTH_STRING": password},
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # it outlasts Ctrl-C, to hear how the flow ended
        )
    updates: dict[Any, object] = {
        settings.PREFECT_API_URL: url,
        settings.PREFECT_API_AUTH_STRING: password,
        settings.PREFECT_API_KEY: None,
        settings.PREFECT_LOGGING_TO_API_ENABLED: False,
    }
    with server, settings.temporary_settings(updates):
        try:
            yield True
        finally:
            from prefect.events.worker import EventsWorker

            EventsWorker.drain_all()


def doubt_about(url: str) -> str:
    """Why the server is not used. A profile is often left over from other work."""
    host = hosts.host_of(url)
    named_for_this_command = os.environ.get("PREFECT_API_URL") == url
    if hosts.is_trusted(host) or (named_for_this_command and not host.endswith(PREFECT_CLOUD)):
        return ""
    return (
        f"Prefect is set to use {host}, which would get site names, scores and synthetic pictures."
        f" It is used only with {hosts.TRUSTED_VARIABLE}={host}."
    )


def is_temporary() -> bool:
    """Nobody will look at a temporary server."""
    from prefect import settings

    password = settings.get_current_settings().api.auth_string
    return bool(password and password.get_secret_value().startswith(f"{TEMPORARY_USER}:"))


def await_server(patiently: bool = True) -> None:
    from prefect import settings
    from prefect.client.orchestration import get_client
    from prefect.exceptions import PrefectHTTPStatusError

    url, deadline = settings.PREFECT_API_URL.value(), time.monotonic() + FIRST_CONTACT_SECONDS
    with get_client(httpx_settings={"timeout": START_SECONDS}, sync_client=True) as client:
        if (error := client.api_healthcheck()) and patiently:
            logger.warning("Waiting up to %d s for Prefect at %s.", FIRST_CONTACT_SECONDS, url)
        while error and patiently and time.monotonic() < deadline:
            time.sleep(1)
            error = client.api_healthcheck()
        if error:
            raise InputError(
                f"The Prefect server at {url} does not answer. Start it, or unset PREFECT_API_URL"
                " to use a temporary one.",
                detail=repr(error),
            )
        try:
            client.read_flow_runs(limit=1)  # the health check needs no password
        except PrefectHTTPStatusError as refusal:
            raise InputError(
                f"The Prefect server answered HTTP {refusal.response.status_code}. Check"
                " PREFECT_API_URL, and its password in PREFECT_API_AUTH_STRING."
            ) from None
