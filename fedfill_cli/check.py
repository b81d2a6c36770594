"""`fedfill check`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fedfill.base.errors import InputError
from fedfill.settings import Settings, resolve
from fedfill.settings.layers import warn_of_unread
from fedfill_cli.options import Assignments, Params, Presets
from fedfill_cli.terminal import say, show_table
from flows.connection import prefect_server

if TYPE_CHECKING:
    from fedfill.engine.forecast import Forecast
    from fedfill.engine.run import Loaded

MAX_ROWS = 100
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
    """Validate settings and data. Show the run's hosts, split, downloads, fees, time and disk."""
    settings = resolve(presets or (), params, assignments or ())
    warn_of_unread(settings, assignments or ())
    if probe and not settings.reads("model.name"):
        raise InputError(f"--probe tries the generator, which {settings.method} does not use.")
    if probe and not settings.generator.exists:
        raise InputError("--probe tries the generator. Set generator.model or generator.gallery.")
    if probe and sheet.exists() and not _is_sheet(sheet):
        raise InputError(f"{sheet} exists, and is left as it is. Move it, or change --sheet.")

    from fedfill.base.hardware import choose_device
    from fedfill.engine.downloads import vet
    from fedfill.engine.loading import load
    from fedfill.engine.method import method_of
    from fedfill.training.trial import take_a_step
    from fedfill_cli import check_data, estimates, guarantees

    _show_contacts(settings)
    with estimates.stating_sizes(settings):
        run = load(settings)
    exchange = settings.sites.exchange
    check_data.show_reading(run.data)
    noun = _noun(run)
    clients = _show_sites(run, exchange) if exchange else check_data.show_split(run.data, noun)
    check_data.show_gaps(run.data, noun)
    check_data.draw_sheet(run.data)
    forecast = method_of(settings).forecast(run)
    if forecast.descends_plainly and forecast.training_rounds(settings):
        take_a_step(run.classifier, settings)
    estimates.show_traffic(settings, forecast, clients)
    guarantees.show_guarantees(run)
    _show_cost(run, forecast)
    estimates.show_downloads(downloads := vet(run))
    estimates.show_time(run, forecast, noun)
    estimates.show_disk(run, forecast)
    vetted = "Settings and data" if any(downloads.values()) else "Settings, data and models"
    say(f"{vetted} are in order. Training would run on {choose_device(settings.device)}.")
    if probe:
        _probe(settings, probe_images * len(run.data.classes), sheet)


def _noun(run: "Loaded") -> str:
    from fedfill.modalities.registry import MODALITIES

    return MODALITIES[run.settings.data.kind].noun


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


def _probe(settings: Settings, images: int, sheet: Path) -> None:
    with prefect_server(), tempfile.TemporaryDirectory() as folder:
        from flows.probe import probe

        found = probe(settings, images, drawn := Path(folder) / "sheet.png")
        if drawn.exists():
            _mark_sheet(drawn, sheet)
    say(found.finding)
    if weakest := sorted(found.recall.items(), key=lambda each: each[1])[:MAX_ROWS]:
        show_table(("class", "recall"), ((name, f"{recall:.0%}") for name, recall in weakest))
    if found.drawn:
        say(f"Look at them: {sheet}")


def _show_sites(run: "Loaded", exchange: str) -> int:
    """Returns how many there are, or are to be."""
    from fedfill.engine.transports.protocol import outside_services
    from fedfill.engine.transports.sites import mailboxes

    sites = mailboxes(exchange, run.settings.sites).discover()
    show_table(("site", ""), ((each.name, each.trouble() or "is up") for each in sites), left=2)
    say(f"{len(sites)} sites have a mailbox at {exchange}. Each checks its own data on joining.")
    if run.settings.wants_captions and (hosts := outside_services(run.settings)):
        say(f"Only sites that have agreed to {' and '.join(hosts)} will send captions.")
    return max(len(sites), run.settings.clients.per_round)


def _show_cost(run: "Loaded", forecast: "Forecast") -> None:
    from fedfill.engine.forecast import ceiling_of

    settings = run.settings
    for remark in forecast.remarks:
        say(remark)
    most = forecast.ceiling
    if forecast.demands:
        most = ceiling_of(forecast.demands, settings, len(run.data.classes))
        tries = f"{most.image_requests:,} tries if many fail"
        say(f"At most {most.images:,} {_noun(run)}s, from {tries}.")
    if most:
        say(
            f"At most {most.llm_requests:,} language-model requests and {most.llm_tokens:,} tokens."
        )
        _show_fees(settings, most.money)
    elif settings.reads("generator.model") and not settings.generator.exists:
        say("No generator is set, so there are no fees. The report says where one would help.")
    elif settings.generates or not settings.reads("budget"):
        say("Nothing is generated, so there are no fees.")


def _show_fees(settings: Settings, money: float | None) -> None:
    if money is None:
        say(f"To bound the fees, set {' and '.join(settings.unpriced())}.")
    else:
        say(f"Fees: at most {money:,.2f}." if money else "There are no fees.")
