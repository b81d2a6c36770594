"""Adding a plug-in to a finished model, or removing one. The backbone stays as it is."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fedfill.apps.curation.repair import require_sound
from fedfill.apps.inference.reading import read_labelled
from fedfill.base.errors import InputError, require_known
from fedfill.data.names import tidy_name
from fedfill.engine.models import load_model, open_plug_ins
from fedfill.engine.plug_ins import Index, PlugIns
from fedfill.runs.models import model_folder
from fedfill.runs.run_folder import RUN_FILE, STINTS_FOLDER, RunFolder
from fedfill.runs.versions import keep_versions
from fedfill.storage.lock import sole_writer


def open_store(path: str, device: torch.device) -> PlugIns:
    return open_plug_ins(model_folder(path), load_model(path, device))


def add(path: str, name: str, source: str, device: torch.device, replace: bool) -> Index:
    if not (name := tidy_name(name)):
        raise InputError("Give the plug-in a name.")
    with _changing(path, device) as store:
        if name in store.index.plug_ins and not replace:
            raise InputError(f"There is already a plug-in {name}. Pass --replace to train it anew.")
        store.train(name, read_labelled(store.backbone, source, skip_unreadable=False))
    return store.index


def remove(path: str, name: str) -> Index:
    with _changing(path, torch.device("cpu")) as store:
        require_known("plug-in", name, store.index.plug_ins)
        del store.index.plug_ins[name]
    return store.index


@contextmanager
def _changing(path: str, device: torch.device) -> Iterator[PlugIns]:
    """Inside a run folder, the change takes the run's lock and goes into its history."""
    folder = model_folder(path)
    run = RunFolder(folder.url.rpartition("/")[0])
    in_run = run.exists(RUN_FILE)
    if in_run and (run / STINTS_FOLDER).names():
        raise InputError(
            f"{run.url} belongs to `fedfill serve`, whose next run takes plug-ins from the sites."
            " To change them by hand, copy the model's folder elsewhere."
        )
    with sole_writer(run if in_run else folder):
        if in_run:
            require_sound(run)
        yield (store := open_store(path, device))
        store.publish()
        if in_run and run.finished():
            keep_versions(run, run.settings().history, run.summary().get("model_round"))
