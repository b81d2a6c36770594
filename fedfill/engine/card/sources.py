"""The models and the data that went into a model, under names that show no path."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from fedfill.base.hub_weights import NAME
from fedfill.base.licences import licence_of
from fedfill.base.model_files import POCKET_PREFIX, locate
from fedfill.data.hub import HUB_PREFIX
from fedfill.engine.downloads import Download
from fedfill.engine.run import Run
from fedfill.runs.pool.samples import read_table
from fedfill.runs.redaction import PUBLIC_DATA


@dataclass(frozen=True)
class Source:
    role: str
    name: str
    licence: str | None = None
    on_hub: bool = False


def backbone(run: Run) -> Source | None:
    """The published model that it builds on, if there is one."""
    settings = run.settings
    if not run.network:
        return _model("Language model", settings.prompts.model)
    if not settings.reads("model.name"):
        return _model("Backbone", run.network.blueprint.architecture)
    if not settings.model.has_backbone:
        return None
    download = Download.of(settings, "model.name", name := settings.model.name)
    return _model("Backbone", download.repository if download else name.removeprefix("local-dir:"))


def generators(run: Run) -> list[Source]:
    """From the pool, as a fork or a later stint may have changed the settings."""
    rounds = (each.round for each in run.folder.manifests() if each.pool.added)
    tables = (read_table(run.folder, number, ["backend", "model"]) for number in rounds)
    used = {(row["backend"], row["model"]) for table in tables for row in table.to_pylist()}
    return [
        _data("Gallery", model)
        if backend == "gallery"
        else _model("Generator", model)
        if backend == "diffusers"
        else Source("Generator", f"{backend}: {', '.join(map(_last_name, model.split()))}")
        for backend, model in sorted(used)
    ]


def data(run: Run) -> Source:
    if run.settings.sites.exchange or not (source := run.settings.data.train):
        return Source("Training data", "the sites' own")
    return _data("Training data", source)


def _model(role: str, name: str) -> Source:
    is_folder = Path(locate(name)).exists() and not name.startswith(POCKET_PREFIX)
    is_named = not is_folder and bool(NAME.fullmatch(name))
    shown = name if is_named else _last_name(name)
    return Source(role, shown, licence_of(name), on_hub=is_named and "/" in name)


def _data(role: str, source: str) -> Source:
    if source.startswith(HUB_PREFIX):
        name = source.split(":")[1]
        return Source(role, name, licence_of(name, "dataset"), on_hub=True)
    if source.startswith(PUBLIC_DATA):
        return Source(role, source)
    place = Path(source).expanduser()
    return Source(role, "private", licence_of(str(place)) if place.is_dir() else None)


def _last_name(path: str) -> str:
    return PurePosixPath(path).name
