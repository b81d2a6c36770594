"""`fedfill site` and `fedfill worker`, which run on other machines, and `fedfill site-data`."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

from typer import Argument, Option

from fedfill.errors import InputError
from fedfill.exchange.protocol import require_name
from fedfill.settings import resolve
from fedfill.settings.layers import layered
from fedfill.site.policy import Policy
from fedfill_cli.options import Assignments, Params, Presets
from fedfill_cli.terminal import say, show_table

if TYPE_CHECKING:
    from fedfill.storage.store import Store

DEFAULT_POLICY = Path("site.yaml")

logger = logging.getLogger("fedfill")


def site(
    name: Annotated[str, Option(help="The name that this site's keys were made for.")],
    data: Annotated[
        str, Option(metavar="DIR", help="Its data, in any form that data.train takes.")
    ],
    exchange: Annotated[
        str | None,
        Option(metavar="URL", envvar="FEDFILL_EXCHANGE", help="The run's sites.exchange."),
    ] = None,
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="Its own rules. The default is ./site.yaml.")
    ] = None,
    assignments: Assignments = None,
    home: Annotated[
        Path | None,
        Option(metavar="DIR", help="For its log and received images. The default is ./site-NAME."),
    ] = None,
    preview: Annotated[
        bool, Option("--preview", help="Show the captions that it would send, and send nothing.")
    ] = False,
    sample: Annotated[int, Option(min=1, help="How many images to preview.")] = 40,
) -> None:
    """Take part in runs with this machine's images, until Ctrl-C."""
    file = policy or (DEFAULT_POLICY if DEFAULT_POLICY.exists() else None)
    rules = layered(Policy, file, assignments or ())
    if not exchange and not preview:
        raise InputError("Say where the coordinator listens, with --exchange or FEDFILL_EXCHANGE.")

    from fedfill.site.site import Site
    from fedfill.storage.lock import holding
    from fedfill.storage.store import Store

    home = (home or Path(f"site-{require_name(name)}")).expanduser().resolve()
    if preview or not exchange:
        _preview(data, rules, sample, home)
        return
    member = Site(require_name(name), data, rules, home)
    with holding(Store(home / ".lock"), 0, f"A site is already running in {home}."):
        logger.info(
            "Its policy is %s. All that it sends is logged in %s.", file or "the default", home
        )
        member.listener(_mailboxes(exchange)).listen()


def worker(
    name: Annotated[str, Option(help="Give each worker a name of its own.")] = "gpu",
    params: Params = None,
    presets: Presets = None,
    assignments: Assignments = None,
) -> None:
    """Draw images for runs with this machine's generator.model, until Ctrl-C."""
    settings = resolve(presets or (), params, assignments or ())
    if not settings.generator.queue:
        raise InputError("Set generator.queue, here and at the coordinator.")

    from fedfill.hardware import choose_device
    from fedfill.synthesis.generators.sounds import PIPELINES
    from fedfill.synthesis.generators.worker import Worker

    queue, name = _mailboxes(settings.generator.queue), require_name(name)
    diffusion = PIPELINES[settings.data.kind](
        settings.generator, choose_device(settings.device), speed=settings.speed
    )
    Worker(diffusion).listener(queue, name).listen()


def site_data(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    params: Params = None,
    presets: Presets = None,
    assignments: Assignments = None,
) -> None:
    """Write each simulated client's images as a site's folder, to rehearse with real sites."""
    settings = resolve(presets or (), params, assignments or ())

    from fedfill.data.rehearsal import write_sites

    names = write_sites(settings, folder)
    say(f"Wrote {', '.join(names)} to {folder}/sites, and the test data beside it.")


def _mailboxes(address: str) -> "Store":
    from fedfill.federation.terms import THIS_MACHINE
    from fedfill.storage.store import Store

    store, server = Store.at(address), urlsplit(os.environ.get("AWS_ENDPOINT_URL", ""))
    if store.s3 and server.scheme == "http" and server.hostname not in THIS_MACHINE:
        logger.warning("AWS_ENDPOINT_URL is not https, so others on the network can read along.")
    return store


def _preview(data: str, policy: Policy, count: int, home: Path) -> None:
    from fedfill.site import preview

    rows, model = preview.preview(data, policy, count), preview.captioner_of(policy)
    show_table(
        ("image", "caption", "held back because it"),
        ((row.entry.name, row.caption, row.objection or "") for row in rows),
        left=3,
    )
    passing = sum(not row.objection for row in rows)
    say(f"{passing} of these {len(rows)} captions by {model} could leave. Nothing was sent.")
    say("A run may pick any of your images. To see them all, raise --sample.")
    if not policy.captions.model:
        say("Set captions.model to be sure that runs use the same captioner.")
    say(f"With the pictures: {preview.write_page(rows, model, home)}")
