"""A connection to an OpenAI-compatible service, whose failures come out as advice."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import openai

from fedfill.base import hosts
from fedfill.base.errors import InputError
from fedfill.settings.generation import OPENAI_KEY, OPENAI_URL, EndpointSettings

RETRIES = 5  # of HTTP 429 and 5xx, with the client library's back-off
CONCURRENCY = 4
NO_KEY = "no-key"  # the library insists on one, and most local servers ignore it
# Codes of HTTP 400 by which OpenAI and Azure turn down one prompt.
REFUSALS = (
    "content_filter", "contentFilter", "content_policy_violation", "invalid_prompt",
    "moderation_blocked",
)  # fmt: skip


class Endpoint:
    def __init__(self, settings: EndpointSettings, section: str, model_setting: str) -> None:
        self._model_setting = model_setting
        if settings.base_url is None:
            raise InputError(
                f"{section} needs an endpoint, and your settings name none. It would see the class"
                f" names and any captions or prompts. For OpenAI, set {section}.base_url to"
                f" {OPENAI_URL}. A server of your own or a local model keeps them with you."
            )
        hosts.approach(f"The endpoint for {section}", settings.base_url)
        variable = settings.api_key_env
        withheld = variable == OPENAI_KEY and not settings.is_openai
        key = "" if withheld else os.environ.get(variable, "").strip()
        if not key and not withheld:
            raise InputError(f"{section} needs a key, but {variable} is not set. Export it.")
        self._section, self._refusal = section, f"did not accept the key in {variable}"
        if withheld:
            self._refusal = (
                f"wants a key, and {OPENAI_KEY} goes to OpenAI alone. Put its key in another"
                f" variable, and name that in {section}.api_key_env"
            )
        self.client = openai.OpenAI(
            api_key=key or NO_KEY,
            base_url=settings.base_url,
            timeout=settings.timeout,
            max_retries=RETRIES,
            default_headers=None if settings.is_openai else _headers_for_others(key or NO_KEY),
        )
        # Listing models is free and tries both the address and the key. Some servers lack the
        # route, and some keys may not use it.
        with self.calling(), suppress(openai.NotFoundError, openai.PermissionDeniedError):
            self.client.with_options(max_retries=1).models.with_raw_response.list()

    @contextmanager
    def calling(self) -> Iterator[None]:
        where = f"{self._section}: {self.client.base_url}"
        try:
            yield
        except openai.AuthenticationError:
            # The server's own message may quote the key.
            raise InputError(f"{where} {self._refusal}.") from None
        except openai.APIStatusError as error:
            raise InputError(
                f"{where} answered HTTP {error.status_code}. {self._advice(error)}",
                detail=error.message.replace(self.client.api_key, "[key]"),
            ) from None
        except openai.APIError:
            raise InputError(
                f"{where} does not answer. Check {self._section}.base_url and the server."
            ) from None

    def _advice(self, error: openai.APIStatusError) -> str:
        if error.status_code == 429 or error.status_code >= 500:
            return "Run the same command later; finished rounds are kept."
        if error.status_code in (404, 410) or error.code == "model_not_found":
            return (
                f"It has no model by the name in {self._model_setting}, which may be retired."
                " Name a current one. To keep finished rounds, do so in `fedfill fork`."
            )
        return f"Check {self._model_setting}; finished rounds are kept."


def _headers_for_others(key: str) -> dict[str, Any]:
    """The library would add what the environment holds for OpenAI, whoever the host is."""
    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
    custom = (line.partition(":")[0].strip() for line in lines)
    names = ("OpenAI-Organization", "OpenAI-Project", *custom)
    omitted = {name: openai.omit for name in names if name.lower() != "authorization"}
    return {**omitted, "Authorization": f"Bearer {key}"}
