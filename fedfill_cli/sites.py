"""`fedfill site` and `fedfill worker`, which run on other machines, and `fedfill site-data`."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fedfill.apps.site.policy import Policy
from fedfill.base.errors import InputError
from fedfill.settings import Settings, dump_yaml, resolve
from fedfill.storage.mailbox.protocol import require_name
from fedfill_cli.options import Assignments, Params, Presets
from fedfill_cli.terminal import say, show_table

if TYPE_CHECKING:
    from fedfill.storage.store import Store

AS_SIMULATED = (
    "# With this policy, sites act as the simulation's clients do. It is not for real ones.\n"
)

logger = logging.getLogger("fedfill")


def site(
    name: Annotated[str, Option(help="The name that this site's keys were made for.")],
    data: Annotated[
        str | None, Option(metavar="DIR", help="Its data, in any form that data.train takes.")
    ] = None,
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
        Option(
            metavar="DIR",
            help="For its log, cache and received images. The default is ./site-NAME.",
        ),
    ] = None,
    preview: Annotated[
        bool, Option("--preview", help="Show the captions that it would send, and send nothing.")
    ] = False,
    explain: Annotated[
        bool, Option("--explain", help="Print what could leave under its policy, and who sees it.")
    ] = False,
    sample: Annotated[int, Option(min=1, help="How many images to preview.")] = 40,
) -> None:
    """Take part in runs with this machine's images, until Ctrl-C."""
    from fedfill.apps.site import policy_file
    from fedfill.apps.site.state import SiteState

    usual_home, assignments = Path(f"site-{require_name(name)}").resolve(), assignments or []
    home = home.expanduser().resolve() if home else usual_home
    file = policy or policy_file.find_policy(name, home)
    rules = policy_file.read_policy(file, assignments)
    if explain:
        from fedfill.apps.site import explanation

        say(explanation.explain(name, rules, SiteState(name)))
        return
    if not data:
        raise InputError("Say where this site's images are, with --data.")
    if preview:
        _preview(data, rules, sample, home)
        return
    if not exchange:
        raise InputError("Say where the coordinator listens, with --exchange or FEDFILL_EXCHANGE.")
    policy_file.require_decisions(rules)
    mailboxes, state = mailboxes_at(exchange), SiteState(name)

    from fedfill.apps.site import format_1
    from fedfill.apps.site.site import Site
    from fedfill.storage.lock import holding
    from fedfill.storage.store import Store

    # Two processes could each spend the last of one budget.
    with holding(state.folder / ".lock", 0, f"The site {name} is already running on this machine."):
        policy_file.require_no_lapse(state.remembered(), file, assignments)
        format_1.take_up(state, usual_home)
        own = Site(name, data, rules, home)
        state.remember(policy_file=file and str(file.resolve()), policy_assigned=bool(assignments))
        source = file or ("what --set says" if assignments else "the closed one")
        logger.info("Its policy is %s. All that it sends is logged in %s.", source, home)
        logger.info("Its spent budget and its split are kept in %s.", state.path)
        with holding(Store(home / ".lock"), 0, f"A site is already running in {home}."):
            own.listener(mailboxes).listen()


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

    from fedfill.base.hardware import choose_device
    from fedfill.synthesis.generators.sounds import PIPELINES
    from fedfill.synthesis.generators.worker import Worker

    queue, name = mailboxes_at(settings.generator.queue), require_name(name)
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
    """Write each simulated client's images as a site's folder, to repeat the run with sites."""
    settings = resolve(presets or (), params, assignments or ())

    from fedfill.apps.site_data import write_sites

    names = write_sites(settings, folder)
    (folder / "site.yaml").write_text(AS_SIMULATED + dump_yaml(_simulated_policy(settings)))
    say(f"Wrote {', '.join(names)} to {folder}/sites, and the test data and a policy beside it.")


def _simulated_policy(settings: Settings) -> dict[str, Any]:
    from fedfill.engine.client import Reveals
    from fedfill.engine.transports.protocol import outside_services, reveals

    parties = outside_services(settings)
    rules = settings.captions.model_dump(mode="json", exclude_defaults=True)
    return {
        "least_count": 1,
        "split": {"validation": settings.data.validation_fraction, "test": 0},
        "captions": {"send": settings.wants_captions, "outside_services": parties, **rules},
        "secure": {"required": False, "least_partners": 1, "repeats": True},
        "sums": {"send": reveals(settings, Reveals.SUMS)},
        "markers": {"send": reveals(settings, Reveals.FEATURES)},
        "language_model": {
            "send": reveals(settings, Reveals.TEXT),
            "outside_services": [*parties],
        },
    }


def mailboxes_at(address: str) -> "Store":
    from fedfill.storage.s3 import PREFIX
    from fedfill.storage.store import Store

    if address.startswith(PREFIX) and not os.environ.get("AWS_ENDPOINT_URL"):
        raise InputError(
            f"AWS_ENDPOINT_URL is not set, so {address} would be sought at Amazon. Load your key"
            " file, which holds the store's address. If the store is Amazon's, name it there."
        )
    return Store.at(address)


def _preview(data: str, policy: Policy, count: int, home: Path) -> None:
    from fedfill.apps.site import preview

    rows, model = preview.preview(data, policy, count, home), preview.captioner_of(policy)
    show_table(
        ("image", "caption", "held back because it"),
        ((row.entry.name, row.caption, row.objection or "") for row in rows),
        left=3,
    )
    passing = sum(not row.objection for row in rows)
    say(f"{passing} of these {len(rows)} captions by {model} could leave. Nothing was sent.")
    say("A run may pick any of your images. To see them all, raise --sample.")
    if not policy.captions.send:
        say("None will leave until the policy sets captions.send to true.")
    if not policy.captions.model:
        say("Set captions.model to be sure that runs use the same captioner.")
    say(f"With the pictures: {preview.write_page(rows, model, home)}")
