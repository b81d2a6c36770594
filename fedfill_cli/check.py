"""`fedfill check`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fedfill.errors import InputError
from fedfill.settings import Settings, resolve
from fedfill_cli.options import Assignments, Params, Presets
from fedfill_cli.terminal import say, show_table
from flows.connection import prefect_server

if TYPE_CHECKING:
    from fedfill.federation.run import Workshop

MAX_ROWS = 100
MAX_COLUMNS = 30
SHEET_MARK = ("Software", "fedfill check --probe")


def check(
    params: Params = None,
    presets: Presets = None,
    assignments: Assignments = None,
    probe: Annotated[
        bool, Option("--probe", help="Draw a few images, and score a model trained on them alone.")
    ] = False,
    probe_images: Annotated[int, Option(min=2, max=1000, help="To draw of each class.")] = 20,
    sheet: Annotated[Path, Option(metavar="FILE", help="The probe's contact sheet.")] = Path(
        "probe.png"
    ),
) -> None:
    """Validate settings, data and models. Show the run's hosts, its split and its highest cost."""
    settings = resolve(presets or (), params, assignments or ())
    if probe and settings.exchanges_prompts:
        raise InputError(f"--probe tries the generator, which {settings.method} does not use.")
    if probe and sheet.exists() and not _is_sheet(sheet):
        raise InputError(f"{sheet} exists, and is left as it is. Move it, or change --sheet.")

    from fedfill.federation.loading import load, prepare
    from fedfill.hardware import choose_device
    from fedfill.methods.registry import METHODS

    _show_contacts(settings)
    run = load(settings, METHODS[settings.method])
    _show_sites(run, settings.sites.exchange) if settings.sites.exchange else _show_split(run)
    _show_cost(run) if run.network else _show_requests(run)
    prepare(run)
    for reason, count in run.data.left_out.items():
        say(f"Left out of training, as they {reason}: {count:,}.")
    device = choose_device(settings.device)
    say(f"Settings, data and models are in order. Training would run on {device}.")
    if probe:
        _probe(settings, probe_images * len(run.data.classes), sheet, _noun(run))


def _noun(run: "Workshop") -> str:
    from fedfill.data.kinds import KINDS

    return KINDS[run.settings.data.kind].noun


def _show_contacts(settings: Settings) -> None:
    from fedfill_cli.contacts import contacts

    for place, seen in contacts(settings):
        say(f"{place} would see {seen}.")
    if not settings.wants_captions:
        say("No captions are made.")


def _is_sheet(path: Path) -> bool:
    """Whether an earlier probe wrote it."""
    from PIL import Image

    try:
        with Image.open(path, formats=["PNG"]) as image:
            return SHEET_MARK in image.info.items()
    except (OSError, Image.DecompressionBombError):
        return False


def _mark_sheet(drawn: Path, sheet: Path) -> None:
    from PIL import Image
    from PIL.PngImagePlugin import PngInfo

    (marks := PngInfo()).add_text(*SHEET_MARK)
    sheet.parent.mkdir(parents=True, exist_ok=True)
    with Image.open(drawn) as image:
        image.save(sheet, "PNG", pnginfo=marks)


def _probe(settings: Settings, images: int, sheet: Path, noun: str) -> None:
    with prefect_server(), tempfile.TemporaryDirectory() as folder:
        from flows.probe import probe

        found = probe(settings, images, drawn := Path(folder) / "sheet.png")
        if drawn.exists():
            _mark_sheet(drawn, sheet)
    say(found.finding(noun))
    if weakest := sorted(found.recall.items(), key=lambda each: each[1])[:MAX_ROWS]:
        show_table(("class", "recall"), ((name, f"{recall:.0%}") for name, recall in weakest))
    if found.images:
        say(f"Look at them: {sheet}")


def _show_sites(run: "Workshop", exchange: str) -> None:
    from fedfill.federation.sites import Sites
    from fedfill.federation.terms import outside_services

    sites = Sites(exchange, run.settings.sites).members.discover()
    show_table(("site", ""), ((each.name, each.trouble() or "is up") for each in sites), left=2)
    say(f"{len(sites)} sites have a mailbox at {exchange}. Each checks its own data on joining.")
    if run.settings.wants_captions and (hosts := outside_services(run.settings)):
        say(f"Only sites that have agreed to {' and '.join(hosts)} will send captions.")


def _show_split(run: "Workshop") -> None:
    names, holdings = run.data.classes.names, run.data.holdings()
    show_table(
        ("client", "domain", *names[:MAX_COLUMNS], "train", "held back"),
        (
            (
                client,
                held.domains[0] if len(held.domains) == 1 else f"{len(held.domains)} domains",
                *(count or "." for count in held.train[:MAX_COLUMNS]),
                sum(held.train),
                held.validation,
            )
            for client, held in list(holdings.items())[:MAX_ROWS]
        ),
        left=2,
    )
    cut = len(holdings) > MAX_ROWS or len(names) > MAX_COLUMNS
    say(
        f"{len(holdings)} clients, {len(names)} classes, "
        f"{len(run.data.test or ())} test {_noun(run)}s."
        + (f" The table stops at {MAX_ROWS} clients and {MAX_COLUMNS} classes." if cut else "")
    )


def _show_cost(run: "Workshop") -> None:
    from fedfill.methods.generation.cost import ceiling

    settings = run.settings
    weights = sum(tensor.nbytes for tensor in run.classifier.weights().values())
    if settings.method == "fedmgp":
        weights = weights * settings.fedmgp.slots // settings.fedmgp.groups
    traffic = 2 * weights * settings.rounds * settings.clients.per_round
    say(f"Weights sent in {settings.rounds} rounds, both ways: {traffic / 1e6:,.1f} MB.")
    if settings.rehearses and settings.rehearsal.steps:
        say(
            f"Each client that judges the rehearsals gets {2 * weights / 1e6:,.1f} MB more a round."
        )
    if not settings.generates:
        say("Nothing is generated, so there are no fees.")
        return
    held = sorted(sum(map(bool, each.train)) for each in run.data.holdings().values())
    classes, each_round = len(run.data.classes), settings.clients.per_round
    most = ceiling(settings, classes, sum(held[-each_round:]) or classes * each_round)
    say(f"At most {most.images:,} {_noun(run)}s, from {most.image_requests:,} tries if many fail.")
    say(f"At most {most.llm_requests:,} language-model requests and {most.llm_tokens:,} tokens.")
    _show_fees(settings, most.money)


def _show_requests(run: "Workshop") -> None:
    from fedfill.methods.fedtextgrad.cost import ceiling

    if run.settings.sites.exchange:
        say("The cost depends on the sites' questions. budget.max_tokens bounds it.")
        return
    most = ceiling(run.settings, run.data)
    say(f"At most {most.llm_requests:,} language-model requests and {most.llm_tokens:,} tokens.")
    _show_fees(run.settings, most.money)


def _show_fees(settings: Settings, money: float | None) -> None:
    if money is None:
        say(f"To bound the fees, set {' and '.join(settings.unpriced())}.")
    else:
        say(f"Fees: at most {money:,.2f}." if money else "There are no fees.")
