"""A simulation's clients as folders, with which real sites repeat it."""

from pathlib import Path

from fedfill.base.errors import InputError
from fedfill.data.parquet import write_parquet
from fedfill.engine.method import method_of
from fedfill.modalities.question.questions import as_json_lines
from fedfill.modalities.registry import MODALITIES, TEXT
from fedfill.modalities.run_data import run_data
from fedfill.settings import Settings
from fedfill.settings.federation import SiteSettings


def write_sites(settings: Settings, folder: Path) -> list[str]:
    """Each site gets one file, in which class names and groups need no escaping."""
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is not empty. Choose a new folder.")
    simulated, method = settings.model_copy(update={"sites": SiteSettings()}), method_of(settings)
    data, kind = (
        run_data(simulated, method.medium(), method.sampling()),
        MODALITIES[settings.data.kind],
    )
    suffix = TEXT.own_suffix if kind == TEXT else ".parquet"
    files = {f"test{suffix}": list(data.test.entries if data.test else [])}
    for name, own in data.clients.items():
        if Path(name).name != name or name.startswith("."):
            raise InputError(f"{name} cannot be the name of a site.")
        files[f"sites/{name}/{kind.noun}s{suffix}"] = [*own.train.entries, *own.validation.entries]
    for path, entries in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        if kind == TEXT:
            (folder / path).write_bytes(as_json_lines(entries))
        else:
            write_parquet(entries, folder / path, kind)
    return list(data.clients)
