"""Reaching S3, and sitting out its restarts. The address and keys come from the AWS_* variables."""

import os
import time
from collections.abc import Callable
from contextvars import Context
from typing import Any, TypeVar

from fsspec.asyn import sync
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

from fedfill.base import hosts, incidents
from fedfill.base.errors import InputError

PREFIX = "s3://"
CONNECTIONS = 32
PATIENCE_SECONDS = 600
FIRST_CONTACT_SECONDS = 10  # a server that has never answered is more likely a wrong address
PRECONDITION_FAILED = 412
PASSING_STATUSES = (408, 409, 429)

Result = TypeVar("Result")


class UnreachableError(InputError):
    """S3 stayed down for longer than it is worth waiting."""


class S3:
    def __init__(self, **keys_and_address: str) -> None:
        import s3fs

        if odd := [k for k, v in os.environ.items() if k.startswith("AWS_") and "\r" in v]:
            raise InputError(
                f"{min(odd)} ends in a carriage return, so its file has Windows line endings."
                " Save it with Unix ones, and load it again."
            )
        self.files = s3fs.S3FileSystem(
            use_listings_cache=False,  # other machines write here
            config_kwargs={
                "retries": {"total_max_attempts": 1},
                "read_timeout": 60,
                "max_pool_connections": CONNECTIONS,
            },
            **keys_and_address,
        )
        self._has_answered = False
        self._answered_at = 0.0
        self.seconds_down = 0.0

    def clock(self) -> float:
        """Seconds on a clock that stands still during outages, as those are no site's fault."""
        return time.monotonic() - self.seconds_down

    def request(self, action: Callable[..., Result], path: str, **options: Any) -> Result:
        from botocore.exceptions import BotoCoreError

        started = time.monotonic()
        patiently = Retrying(
            retry=retry_if_exception(_passing),
            stop=stop_after_delay(
                PATIENCE_SECONDS if self._has_answered else FIRST_CONTACT_SECONDS
            ),
            wait=wait_exponential(0.1, max=3),
            reraise=True,
        )
        # A connection keeps the context that opened it, and so a flow's tensors. Were it to free
        # them as Python exits, the process would abort.
        apart = Context().run
        try:
            if not self._has_answered:
                hosts.approach("The S3 server", apart(self.files.connect).meta.endpoint_url)
            result = apart(lambda: patiently(action, path, **options))
        except (FileNotFoundError, FileExistsError):
            self._answered(started, patiently.statistics["attempt_number"])
            raise
        except Exception as error:
            if _passing(error):
                advice = "Check AWS_ENDPOINT_URL and the server. Finished rounds are kept."
                raise UnreachableError(f"S3 does not answer. {advice}", str(error)) from None
            if _status(error) == PRECONDITION_FAILED:
                raise FileExistsError(path) from None
            if isinstance(error, BotoCoreError | OSError):
                advice = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and what they may reach."
                raise InputError(f"S3 refused {PREFIX}{path}. {advice}", str(error)) from None
            raise
        self._answered(started, patiently.statistics["attempt_number"])
        return result

    def get(self, path: str, most_bytes: int | None) -> bytes | None:
        """None if it is too large. One request decides, as others may be rewriting the file."""

        async def fetch() -> bytes | None:
            bucket, _, key = path.partition("/")
            reply = await self.files._call_s3("get_object", Bucket=bucket, Key=key)
            async with reply["Body"]:
                too_large = most_bytes is not None and reply["ContentLength"] > most_bytes
                return None if too_large else await reply["Body"].read()

        return sync(self.files.loop, fetch)

    def _answered(self, started: float, attempts: int) -> None:
        now = time.monotonic()
        # Several threads sit out the same outage, and it must count once.
        if attempts > 1 and (down := now - max(started, self._answered_at)) > 0:
            self.seconds_down += down
            self._answered_at = now
            if down >= 2:
                incidents.report(f"S3 did not answer for {down:.0f} s.")
        self._has_answered = True


def _status(error: BaseException) -> int | None:
    response = getattr(error.__cause__ or error, "response", None) or {}
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def _passing(error: BaseException) -> bool:
    from aiohttp import ClientError
    from botocore import exceptions
    from s3fs.core import S3_RETRYABLE_ERRORS

    if status := _status(error):
        return status >= 500 or status in PASSING_STATUSES
    if isinstance(error, exceptions.SSLError):
        return False
    broken = (exceptions.ConnectionError, ConnectionError, ClientError, *S3_RETRYABLE_ERRORS)
    return isinstance(error, broken)
