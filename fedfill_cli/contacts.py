"""Whom a run would contact, and what each would see. Finding it out contacts nobody."""

import os
from collections.abc import Iterator

from fedfill.settings import Settings
from fedfill.storage.s3 import PREFIX
from flows.connection import doubt_about


def contacts(settings: Settings) -> Iterator[tuple[str, str]]:
    """Each place with its role, and what it sees."""
    from huggingface_hub import constants
    from prefect.settings import get_current_settings

    captions = "clients' captions, " if settings.wants_captions else ""
    prompts = "prompts made from clients' captions" if captions else "prompts made from class names"
    sees = {"prompts": f"{captions}class names and prompts", "generator": prompts}
    if settings.data.kind == "text":
        questions = "test questions" if settings.sites.exchange else "questions, their answers"
        sees["prompts"] = f"{questions} and system prompts"
    for section, service in settings.services().items():
        if service.base_url:
            yield f"{service.base_url} ({section}.base_url)", sees[section]
    if settings.generates and (queue := settings.generator.queue):
        yield f"{_where(queue)} and its workers (generator.queue)", f"{prompts}, and their images"
    if exchange := settings.sites.exchange:
        yield f"{_where(exchange)} (sites.exchange)", f"{captions}class counts, updates and scores"
    if address := settings.dask.address:
        yield f"{address} and its workers (dask.address)", f"{captions}all the data and the run"
    if address := settings.tracking.mlflow:
        yield f"{address} (tracking.mlflow)", "pooled scores, and the numbers among the settings"
    for key, source in settings.sources().items():
        if source.startswith(PREFIX):
            yield f"{_where(source)} ({key})", "which of its files are read"
    yield from _remotes(settings, prompts)
    if (server := get_current_settings().api.url) and not doubt_about(server):
        yield f"{server} (Prefect)", "clients' names, scores and synthetic pictures"
    if not constants.HF_HUB_OFFLINE:
        yield constants.ENDPOINT, "the names of any models and data sets that come from the Hub"


def _remotes(settings: Settings, prompts: str) -> Iterator[tuple[str, str]]:
    history, sharing = settings.history, settings.sharing
    if not history.enabled or not history.remote:
        return
    shared = {
        "clients' captions": sharing.captions and settings.wants_captions,
        "paths and folder names": sharing.names,
        f"synthetic data and {prompts}": settings.generates,
        "checkpoints and records": True,
    }
    place = _where(history.remote, history.endpoint_url)
    yield f"{place} (history.remote)", ", ".join(filter(shared.get, shared))
    if history.git:
        yield f"{history.git} (history.git)", "the history's commits and tags"


def _where(address: str, server: str | None = None) -> str:
    if not address.startswith(PREFIX):
        return address
    server = server or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return f"{address} at {server or 'Amazon, or the server in your AWS profile'}"
