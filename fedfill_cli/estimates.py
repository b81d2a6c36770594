"""What `fedfill check` says of downloads, traffic, time and disk."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedfill.base.model_files import overseen
from fedfill.data.disk_cache import cache_folder
from fedfill.engine import footprint
from fedfill.engine.downloads import Download
from fedfill.engine.forecast import Forecast
from fedfill.engine.method import presentations
from fedfill.engine.run import Loaded
from fedfill.settings import Settings
from fedfill_cli.terminal import say


@contextmanager
def stating_sizes(settings: Settings) -> Iterator[None]:
    """Of each model, before it is first loaded."""
    told = {"generator.model"}  # only its index is read, for a cluster

    def state(setting: str, model: str) -> None:
        if setting not in told and (download := Download.of(settings, setting, model)):
            told.add(setting)
            say(_in_words(download, "to download now"))

    with overseen(state):
        yield


def show_downloads(downloads: dict[Download, bool]) -> None:
    for download, is_needed in downloads.items():
        when = "as the run starts" if is_needed else "only if the run comes to need it"
        say(_in_words(download, f"to download {when}"))


def show_traffic(settings: Settings, forecast: Forecast, clients: int) -> None:
    if forecast.bytes_once:
        total = forecast.bytes_once * clients / 1e6
        say(f"Sums sent in one round, by every client and back: {total:,.1f} MB.")
    rounds, cohort = forecast.training_rounds(settings), min(settings.clients.per_round, clients)
    every = rounds + bool(forecast.bytes_once)
    if traffic := rounds * forecast.bytes_each * cohort + every * forecast.bytes_to_all * clients:
        span = f"{'at most ' * forecast.may_stop}{every} round{'s' * (every > 1)}"
        say(f"Weights sent in {span}, both ways: {traffic / 1e6:,.1f} MB.")


def show_time(run: Loaded, forecast: Forecast, noun: str) -> None:
    settings = run.settings
    if not forecast.descends_plainly or settings.reaches_out:
        where = "on other machines" if settings.reaches_out else f"for {settings.method}"
        say(f"Time is not estimated {where}.")
        return
    found = footprint.duration(run, forecast)
    say("Time, from a small batch on this machine:")
    if found.unembedded:
        counts = f"{found.unembedded:,} of {found.samples:,} {noun}s"
        say(f"  Embedding {counts}, once for all runs: {_span(found.embedding)}.")
    elif found.samples:
        say(f"  Embedding: none, as all {found.samples:,} {noun}s are in the cache.")
    if found.server:
        say(f"  The server's training on synthetic {noun}s: {_span(found.server)}.")
    if rounds := forecast.training_rounds(settings):
        most, each = "at most " * forecast.may_stop, _span(found.each_round)
        total = _span(rounds * found.each_round)
        say(f"  Training for {most}{rounds} rounds, of {each} each: {total}.")
    adds_steps = any(each.fine_tuning_steps for each in presentations(settings))
    untimed = {
        "loading": True,
        f"making synthetic {noun}s": forecast.demands,
        "a method's further steps": adds_steps and not forecast.bytes_once,
        "clipping each gradient for privacy": rounds and settings.privacy.weights_epsilon,
    }
    say(f"  Not counted: {', '.join(filter(untimed.get, untimed))} and writing the results.")


def show_disk(run: Loaded, forecast: Forecast) -> None:
    if not run.network:
        return
    need = footprint.space(run, forecast)
    cached = {"decoded data": need.decoded, "features": need.features}
    if parts := [f"{_size(size)} of {what}" for what, size in cached.items() if size]:
        say(f"Disk in {cache_folder()}, for all runs: {' and '.join(parts)}.")
    say(
        f"Disk for this run: {_size(need.model)} for the model, and at most"
        f" {_size(need.checkpoints)} of checkpoints"
        + (", besides the synthetic data." if forecast.demands else ".")
        + " The history, DVC's cache and results/ may each copy the model."
    )
    if (free := shutil.disk_usage(Path.cwd()).free) < need.model + need.checkpoints:
        say(f"Only {_size(free)} is free here. Set history.keep_checkpoints, or make room.")


def _in_words(download: Download, when: str) -> str:
    stored = download.look_up()
    name = Path(download.file).stem if download.file else download.repository
    size = "size unknown" if stored.size is None else _size(stored.size)
    return f"{name} ({download.setting}): {size}, {'already on disk' if stored.on_disk else when}."


def _size(count: float) -> str:
    if count >= 1e9:
        return f"{count / 1e9:,.1f} GB"
    return f"{count / 1e6:.0f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"


def _span(seconds: float) -> str:
    if seconds < 1:
        return "under a second"
    if seconds < 90:
        return f"about {seconds:.0f} s"
    return f"about {seconds / 60:.0f} min" if seconds < 5400 else f"about {seconds / 3600:,.1f} h"
