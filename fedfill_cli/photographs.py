"""`fedfill audit` and `fedfill browse`, which look at real photographs where they lie."""

import json
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fedfill.base.errors import InputError, require_known
from fedfill.storage.mailbox.protocol import require_name
from fedfill_cli.inspecting import Port, announce
from fedfill_cli.options import AsJson
from fedfill_cli.terminal import say, show_table

if TYPE_CHECKING:
    from fedfill.apps.photographs.album import Album

Data = Annotated[
    str | None,
    Argument(metavar="[DATA]", help="Photographs, or a simulated run. Otherwise ./params.yaml's."),
]
Site = Annotated[
    str | None, Option(metavar="NAME", help="As this site reads them, and with its cache.")
]
PolicyFile = Annotated[Path | None, Option(metavar="FILE", help="As for `fedfill site`.")]
Home = Annotated[Path | None, Option(metavar="DIR", help="As for `fedfill site`.")]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting, or with --site a rule of its policy."),
]

TABLE_ROWS = 20


def audit(
    data: Data = None,
    site: Site = None,
    policy: PolicyFile = None,
    home: Home = None,
    changes: Changes = None,
    flag: Annotated[str | None, Option(metavar="NAME", help="List only those with this.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the list as CSV.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find wrong labels, duplicates and outliers in real photographs. Nothing is sent."""
    from fedfill.apps.photographs.findings import COLUMNS, FLAGS, Findings
    from fedfill.report.overwriting import require_ours
    from fedfill.storage.store import Store

    if flag:
        require_known("audit flag", flag, FLAGS)
    if out:
        require_ours(Store.at(out.parent), {out.name: ",".join(COLUMNS).encode() + b"\r\n"})
    findings = Findings.of(_album(data, site, policy, home, changes or []))
    listed, summary = findings.having(flag), findings.summary()
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.unlink(missing_ok=True)
        out.touch(mode=0o600)  # files are often named after patients
        out.write_bytes(findings.as_csv(listed))
    if as_json:
        images = [findings.record(each) for each in listed]
        print(json.dumps({"summary": summary, "images": images}, indent=1))
        return
    say(f"{summary['images']:,} images, as {summary['backbone']} sees them.")
    show_table(("flag", "means", "images"), ((f, FLAGS[f], summary[f]) for f in FLAGS), 2)
    if found := [each for each in listed if each.findings]:
        rows = ((e.name, e.label, " ".join(e.findings.values())) for e in found[:TABLE_ROWS])
        show_table(("file", "label", "finding"), rows, 3)
    if len(found) > TABLE_ROWS and not out:
        say(f"These are {TABLE_ROWS} of {len(found):,}. --out FILE lists all.")
    if unjudged := summary["unjudged"]:
        say(f"{unjudged:,} labels were not judged, for want of other images or classes.")
    say("To see the pictures, give `fedfill browse` the same data.")


def browse(
    data: Data = None,
    site: Site = None,
    policy: PolicyFile = None,
    home: Home = None,
    changes: Changes = None,
    port: Port = 0,
) -> None:
    """Show real photographs with their audit, on this machine alone, until Ctrl-C."""
    if not all(map(find_spec, ("nicegui", "sklearn"))):
        raise InputError(
            "A site's install has no browser. In fedfill's repository, run"
            " `pip install './site[browser]'`. `fedfill audit` works without it."
        )
    from fedfill.apps.browser.photographs import PhotographsPage, Shelf
    from fedfill.apps.browser.server import listen, serve
    from fedfill.apps.photographs.findings import Findings

    with listen(port) as listener:
        findings = Findings.of(_album(data, site, policy, home, changes or []))
        shelf = Shelf(site or Path(data or ".").resolve().name, findings)
        serve(partial(PhotographsPage, shelf), listener, announce)


def _album(
    data: str | None, site: str | None, policy: Path | None, home: Path | None, changes: list[str]
) -> "Album":
    from fedfill.apps.photographs.album import Album
    from fedfill.apps.photographs.choice import settings_for
    from fedfill.apps.site import policy_file

    if not site:
        if policy or home:
            raise InputError("--policy and --home belong to a site. Name it with --site.")
        return Album.of_a_simulation(settings_for(data, changes))
    if not data:
        raise InputError(f"Say where its images are, as DATA in front of --site {site}.")
    home = (home or Path(f"site-{require_name(site)}")).expanduser().resolve()
    rules = policy_file.read_policy(policy or policy_file.find_policy(site, home), changes)
    return Album.of_a_site(require_name(site), data, rules, home)
