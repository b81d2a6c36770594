"""`fedfill doctor`."""

import logging
import os
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from typer import Exit, Option

from fedfill.apps.doctor.findings import Check, Finding
from fedfill.base.errors import InputError
from fedfill.settings import resolve
from fedfill.settings.layers import DEFAULT_FILE
from fedfill.storage.mailbox.protocol import require_name
from fedfill_cli.options import Assignments, Params, Presets
from fedfill_cli.sites import mailboxes_at
from fedfill_cli.terminal import say

USUAL_PRESET = "images"
EXCHANGE_VARIABLE = "FEDFILL_EXCHANGE"
PREFECT_SECONDS = 90  # a temporary server takes long to start on a slow disk
SUBJECT_WIDTH = 18
FAILED = 1


def doctor(
    params: Params = None,
    presets: Presets = None,
    assignments: Assignments = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="Also try this run folder, here or on S3.")
    ] = None,
    name: Annotated[str | None, Option(help="Check the site of this name instead.")] = None,
    exchange: Annotated[
        str | None, Option(metavar="URL", envvar=EXCHANGE_VARIABLE, help="That site's exchange.")
    ] = None,
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="Its rules. The default is ./site.yaml.")
    ] = None,
    home: Annotated[
        Path | None, Option(metavar="DIR", help="Its home. The default is ./site-NAME.")
    ] = None,
) -> None:
    """Try this machine's device, and its store, endpoint and Prefect server, in about a minute."""
    assignments, was_typed = (
        assignments or [],
        exchange and exchange != os.getenv(EXCHANGE_VARIABLE),
    )
    if name or policy or home or was_typed or version("fedfill").endswith("+site"):
        if params or presets or out:
            raise InputError("A site has a --policy, and takes no --params, --preset or --out.")
        checks = _of_a_site(name, exchange, policy, home, assignments)
    else:
        checks = _of_a_coordinator(params, presets or [], assignments, out)
    (logger := logging.getLogger("fedfill")).setLevel(logging.WARNING)  # findings name each host
    try:
        verdicts = Counter(_show(check.subject, check.run()) for check in checks)
    finally:
        logger.setLevel(logging.INFO)
    tried = verdicts.total() - verdicts["skipped"]
    if verdicts["fails"]:
        say(f"\n{verdicts['fails']} of {tried} checks failed.")
        raise Exit(FAILED)
    say(f"\nAll {tried} checks passed{', with notes' * bool(verdicts['note'])}.")


def _show(subject: str, found: Finding) -> str:
    verdict = found.verdict.upper() if found.verdict == "fails" else found.verdict
    say((start := f"{verdict:8}{subject:{SUBJECT_WIDTH}} ") + found.text)
    if found.detail:
        say(textwrap.indent(found.detail, " " * len(start)))
    return found.verdict


def _of_a_coordinator(
    params: Path | None, presets: Sequence[str], assignments: Sequence[str], out: str | None
) -> Iterator[Check]:
    if not (params or presets):
        params, presets = (DEFAULT_FILE, []) if DEFAULT_FILE.exists() else (None, [USUAL_PRESET])
    settings = resolve(presets, params, assignments)
    given = [*(f"the preset {each}" for each in presets), *([str(params)] if params else [])]
    say(f"Trying this machine as a coordinator, with {' and '.join(given)}.\n")

    from fedfill.apps.doctor import device, services

    yield from device.device_checks(settings.device, settings.speed, draws=True)
    yield from services.of_a_coordinator(settings, out)
    yield Check("Prefect", _prefect, "Check PREFECT_API_URL and the server.", PREFECT_SECONDS)


def _of_a_site(
    name: str | None,
    exchange: str | None,
    file: Path | None,
    home: Path | None,
    assignments: Sequence[str],
) -> Iterator[Check]:
    from fedfill.apps.site import policy_file

    if name:
        home = (home or Path(f"site-{require_name(name)}")).expanduser().resolve()
    file = file or policy_file.find_policy(require_name(name or "site"), home or Path.cwd())
    policy_file.require_decisions(rules := policy_file.read_policy(file, assignments))
    say(f"Trying this machine as a site, with {file or 'no policy file'}.\n")

    from fedfill.apps.doctor import device, services

    yield from device.device_checks(rules.device, rules.speed, draws=False)
    store = partial(mailboxes_at, exchange) if exchange else None
    yield from services.of_a_site(name, rules, home, store)


def _prefect() -> Finding:
    from flows.connection import await_server, doubt_about, is_temporary, prefect_server

    with prefect_server():
        from prefect.settings import get_current_settings

        await_server(patiently=False)
        if not is_temporary():
            place = urlsplit(get_current_settings().api.url or "").netloc.rpartition("@")[2]
            return Finding("works", f"The server at {place} answers, and lets us read its runs.")
    started = "A temporary server started and answered, as one will for each run."
    if passed_over := get_current_settings().api.url:
        return Finding("note", f"{doubt_about(passed_over)} {started}")
    return Finding("works", started)
